"""A `fedfraud` command that `fork_server.py` runs. As a program, this takes `fedfraud`'s place in scripts."""

import atexit
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

ADDRESS = "FEDFRAUD_TESTS_FORK_SERVER"


def server_address():
    """Start the server, unless this process or one above it has. Commands wait until it is warm."""
    if ADDRESS not in os.environ:
        atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
        words = [sys.executable, Path(__file__).with_name("fork_server.py"), f"{folder}/socket"]
        server = subprocess.Popen(words, stdout=subprocess.PIPE)
        atexit.register(server.terminate)
        assert server.stdout.readline() == b"listening\n"
        os.environ[ADDRESS] = words[-1]
    return os.environ[ADDRESS]


class Forked:
    """The part of `subprocess.Popen` that the tests use."""

    def __init__(self, address, arguments, stdout, stderr, cwd=".", env=os.environ):
        order = [list(map(str, arguments)), os.path.realpath(cwd), dict(env)]
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(address))
            socket.send_fds(connection, [b" "], [stdout.fileno(), stderr.fileno()])
            connection.sendall(json.dumps(order).encode() + b"\n")
            self._reports = connection.makefile("rb", buffering=0)
        self.pid, self.returncode = int(self._reports.readline()), None

    def poll(self, seconds=0):
        if self.returncode is None and select.select([self._reports], [], [], seconds)[0]:
            with self._reports:
                self.returncode = int(self._reports.readline())
        return self.returncode

    def wait(self, seconds=None):
        if self.poll(seconds) is None:
            raise subprocess.TimeoutExpired("fedfraud", seconds)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            try:
                os.kill(self.pid, number)
            except ProcessLookupError:
                self.wait()

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


if __name__ == "__main__":
    sys.exit(Forked(sys.argv[1], sys.argv[2:], sys.stdout, sys.stderr).wait())
