"""A bad link in front of a loopback port."""

import contextlib
import socket
import threading

from mqtwin.schemas.settings import split_address


class Proxy:
    """Passes `chunk` bytes at a time. It passes no reply once a request has held `mute_after`."""

    def __init__(self, target, chunk=65536, mute_after=None):
        self._target = split_address(target)
        self._chunk = chunk
        self._mute_after = mute_after
        self._server = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._server]
        self.address = f"127.0.0.1:{self._server.getsockname()[1]}"
        self.connections = 0
        self.muted = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()

    def cut(self):
        for each in self._sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._server.accept()
                far = socket.create_connection(self._target)
                self._sockets += [near, far]
                self.connections += 1
                for pair in ((near, far, False), (far, near, True)):
                    threading.Thread(target=self._pump, args=pair, daemon=True).start()

    def _pump(self, source, sink, is_reply):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(self._chunk):
                if not is_reply and self._mute_after and self._mute_after in data:
                    self.muted.set()
                if not (is_reply and self.muted.is_set()):
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)
