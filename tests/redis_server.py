"""A real Redis server on loopback."""

import shutil
import socket
import subprocess

import pytest

from fedfraud.cluster import free_port
from support import eventually


class RedisServer:
    def __init__(self, folder, command=None):
        if not shutil.which("redis-server"):
            pytest.skip("redis-server is not installed")
        self.command = command or ["redis-server", "--appendonly", "yes", "--save", "", "--dir", str(folder)]
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"

    def start(self, *, durable=True):
        options = [
            "--bind",
            "127.0.0.1",
            "--port",
            str(self.port),
            *([] if durable else ["--appendonly", "no"]),
        ]
        self._process = subprocess.Popen([*self.command, *options], stdout=subprocess.DEVNULL)
        eventually(self._answers)

    def _answers(self):
        assert self._process.poll() is None
        try:
            with socket.create_connection(("127.0.0.1", self.port)) as connection:
                connection.sendall(b"PING\r\n")
                return connection.recv(5) == b"+PONG"
        except ConnectionError:
            return False

    def signal(self, number):
        self._process.send_signal(number)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
