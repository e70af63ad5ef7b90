"""A real coordinator and real site processes on this machine, talking over mutual TLS on loopback."""

import socket
import subprocess
import sys
from pathlib import Path
from typing import Self

from fedfraud_client.folder import REQUEST, SiteFolder
from fedfraud_server.service.folder import CoordinatorFolder

COORDINATOR = "coordinator"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
        return port


class Cluster:
    """Each party has a folder under `root`, and its output goes to a file beside that."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = CoordinatorFolder.create(root / COORDINATOR, f"127.0.0.1:{free_port()}")
        self.sites: dict[str, SiteFolder] = {}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def add_site(self, name: str, data: Path, edges: Path | None = None, **settings: object) -> SiteFolder:
        site, _ = SiteFolder.create(
            self.root / name, name, str(data), str(edges) if edges else None, settings
        )
        kit = self.root / f"{name}.kit"
        self.folder.approve(site.path / REQUEST, kit)
        site.enrolment.join(kit)
        self.sites[name] = site
        return site

    def start(self, *names: str) -> None:
        """Start those parties, or all of them."""
        for name in names or (COORDINATOR, *self.sites):
            self.run(name, "server" if name == COORDINATOR else "client", "run", str(self.root / name))

    def run(self, name: str, *command: str) -> None:
        """Start a fedfraud command that ends with the cluster."""
        with self.output(name).open("ab") as output:
            self.processes[name] = subprocess.Popen(
                [sys.executable, "-m", "fedfraud", *command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def output(self, name: str) -> Path:
        return self.root / f"{name}.out"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes.values():
            process.terminate()
        for process in self.processes.values():
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
