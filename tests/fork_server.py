"""A process that has loaded the libraries and kernels once, and forks to run each `fedfraud` command.

A cold start takes seconds, and the tests start hundreds of commands. A forked one is still a process of
its own, with the caller's folder, environment and output, and the usual signals and exit status. It skips
the interpreter's shutdown, and shares the server's hash seed. `forked.py` is the caller's side.
"""

import importlib
import json
import multiprocessing.connection
import os
import socket
import socketserver
import sys
from contextlib import suppress

PRELOADED = (
    "fedfraud.api",
    "fedfraud.cli",
    "fedfraud.cli.display",
    "fedfraud.scoring.serving.server",
    "fedfraud.simulation.simulate",
    "fedfraud.site_service",
    "fedfraud.submission",
    "fedfraud_server.service.coordinator",
    "imblearn.over_sampling",
    "matplotlib.figure",
    "sklearn.tree",
    "torch._dynamo",  # PyTorch Geometric imports it. Our own modules would look for a GPU before the fork.
)


def warm_up():
    from fedfraud.rehearsal import rehearse

    for name in PRELOADED:
        importlib.import_module(name)
    rehearse()


def run_command(outputs, arguments, folder, environment):
    from fedfraud.cli import main

    for number, output in enumerate(outputs, 1):
        os.dup2(output, number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["fedfraud", *arguments]
    main()


class Parent(socketserver.StreamRequestHandler):
    """Starts one command, and reports its process id and then its exit status."""

    def handle(self):
        _, outputs, _, _ = socket.recv_fds(self.request, 1, 2)
        order = json.loads(self.rfile.readline())
        process = multiprocessing.get_context("fork").Process(target=run_command, args=(outputs, *order))
        process.start()
        self.wfile.write(b"%d\n" % process.pid)
        if self.request in multiprocessing.connection.wait([process.sentinel, self.request]):
            process.kill()  # Its caller has gone.
        process.join()
        with suppress(BrokenPipeError):
            self.wfile.write(b"%d\n" % process.exitcode)


class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    request_queue_size = 64
    max_children = 1000

    def service_actions(self):
        super().service_actions()
        if os.getppid() != self.tests:  # They were killed.
            sys.exit()


if __name__ == "__main__":
    with Server(sys.argv[1], Parent) as server:
        server.tests = os.getppid()
        print("listening", flush=True)
        warm_up()
        server.serve_forever()
