"""An HTTP CONNECT proxy to one loopback port, which can be slow, and cut or drop idle connections."""

import select
import socket
import socketserver
import threading
import time
from contextlib import suppress


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, target, idle_seconds=None):
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.target, self.idle_seconds = target, idle_seconds
        self.tunnels, self.headings, self.idle_drops = [], [], 0
        self.delay = 0
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def cut(self):
        for tunnel in self.tunnels:
            with suppress(OSError):
                tunnel.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        heading = b""
        while not heading.endswith(b"\r\n\r\n") and (byte := self.request.recv(1)):
            heading += byte
        self.server.headings.append(heading.decode())
        if not heading.startswith(f"CONNECT {self.server.target} ".encode()):
            return
        with (
            suppress(OSError),
            socket.create_connection(("127.0.0.1", int(self.server.target.split(":")[1]))) as upstream,
        ):
            self.server.tunnels.append(self.request)
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.request: upstream, upstream: self.request}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while ready := select.select(other, [], [], self.server.idle_seconds)[0]:
                if not (data := ready[0].recv(1 << 20)):
                    return
                time.sleep(self.server.delay)
                other[ready[0]].sendall(data)
            self.server.idle_drops += 1
