"""A bad link in front of a loopback port."""

import contextlib
import queue
import socket
import threading
import time

from mqtwin.schemas.settings import split_address


class _Trap:
    def __init__(self, marker, requests, is_delivered):
        self._marker, self._left, self.is_delivered = marker, requests, is_delivered
        self._source = None
        self.sprung = threading.Event()

    def springs(self, source, data):
        if self._source is None and self._marker in data:
            self._source = source
        elif source is self._source:
            self._left -= 1
        if source is self._source and self._left == 0:
            self.sprung.set()
        return source is self._source and self._left == 0


class Proxy:
    """Passes `chunk` bytes at a time. It passes no reply once a request has held `mute_after`.

    With `round_trip_seconds` it is a long link, which has no limit on the bytes in flight.
    """

    def __init__(self, target, chunk=65536, mute_after=None, round_trip_seconds=0):
        self.round_trip_seconds = round_trip_seconds
        self._counts = []
        self._target = split_address(target)
        self._chunk = chunk
        self._mute_after = mute_after
        self._server = socket.create_server(("127.0.0.1", 0))
        self._sockets = set()
        self._is_severed = False
        self._severing_marker = None
        self._is_dark = False
        self._trap = None
        self.address = f"127.0.0.1:{self._server.getsockname()[1]}"
        self.connections = 0
        self.muted = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()

    @property
    def bytes_passed(self):
        """In both directions."""
        return sum(count[0] for count in self._counts)

    def cut(self):
        self._close(self._server, *self._sockets)

    @contextlib.contextmanager
    def severed(self):
        """For a while it ends every connection, old or new."""
        self._is_severed = True
        self._close(*self._sockets)
        try:
            yield
        finally:
            self._is_severed = False

    @contextlib.contextmanager
    def severed_after(self, marker):
        """For a while it ends each connection that began with the marker, at its next use."""
        self._severing_marker = marker
        try:
            yield
        finally:
            self._severing_marker = None

    def cut_after(self, marker, requests, *, is_delivered):
        """End one connection at its nth request after one with the marker. No reply comes back.

        Returns an event that is set once that has happened.
        """
        self._trap = _Trap(marker, requests, is_delivered)
        return self._trap.sprung

    def go_dark(self):
        """From now on it passes nothing and closes nothing, as a partition does."""
        self._is_dark = True

    def _close(self, *sockets):
        for each in sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
            self._sockets.discard(each)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._server.accept()
                try:
                    far = socket.create_connection(self._target)
                except ConnectionError:
                    near.close()
                    continue
                self._sockets |= {near, far}
                self.connections += 1
                if self._is_severed:
                    self._close(near, far)
                threading.Thread(target=self._serve, args=(near, far), daemon=True).start()

    def _serve(self, near, far):
        requests = threading.Thread(target=self._pump, args=(near, far, False), daemon=True)
        requests.start()
        self._pump(far, near, True)
        requests.join()
        self._close(near, far)

    def _pump(self, source, sink, is_reply):
        count, on_the_way = [0], queue.Queue(4096 if self.round_trip_seconds else 1)
        self._counts.append(count)
        delivery = threading.Thread(target=_deliver, args=(on_the_way, sink), daemon=True)
        delivery.start()
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            first = b""
            while data := source.recv(self._chunk):
                first = first or data[:200]
                if not is_reply and (marker := self._severing_marker) and marker in first:
                    self._close(source, sink)
                    break
                if not is_reply and self._mute_after and self._mute_after in data:
                    self.muted.set()
                if not is_reply and (trap := self._trap) and trap.springs(source, data):
                    self._close(source)
                    if trap.is_delivered:
                        on_the_way.put((0, data))
                    break
                if not (self._is_dark or (is_reply and self.muted.is_set())):
                    count[0] += len(data)
                    on_the_way.put((time.monotonic() + self.round_trip_seconds / 2, data))
        on_the_way.put(None)
        delivery.join()


def _deliver(on_the_way, sink):
    for due, data in iter(on_the_way.get, None):
        if (early := due - time.monotonic()) > 0:
            time.sleep(early)
        with contextlib.suppress(OSError):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
