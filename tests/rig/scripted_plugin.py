"""A STOMP server on loopback that answers control requests as a test tells it to."""

import contextlib
import socketserver
import threading

from mqtwin.schemas.control import Control


class _Connection(socketserver.StreamRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError):
            while frame := self._read():
                command, body = frame
                if command in (b"CONNECT", b"STOMP"):
                    self.wfile.write(self.server.login_reply)
                    if not self.server.login_reply:
                        return
                elif command == b"SEND":
                    self.server.requests.append(request := Control.decode(body))
                    reply = self.server.answer(request)
                    body = reply.encode() if isinstance(reply, Control) else reply
                    self.wfile.write(b"MESSAGE\ncontent-length:%d\n\n%s\0" % (len(body), body))

    def _read(self):
        lines = []
        while (line := self.rfile.readline()) != b"\n":
            if not line:
                return None
            lines.append(line.rstrip())
        headers = dict(line.split(b":", 1) for line in lines[1:])
        return lines[0], self.rfile.read(int(headers.get(b"content-length", 0)) + 1)[:-1]


@contextlib.contextmanager
def scripted_plugin(answer, login_reply=b"CONNECTED\nversion:1.2\n\n\0"):
    """`answer` gives a request's Control or raw bytes. With no login reply, the server hangs up."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Connection) as server:
        server.daemon_threads, server.block_on_close = True, False
        server.answer, server.login_reply, server.requests = answer, login_reply, []
        server.endpoint = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
