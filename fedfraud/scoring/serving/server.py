"""Starting the service: where it listens, and how it stops."""

import gc
import ipaddress
import logging
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from fedfraud.scoring.serving.access import Access
from fedfraud.scoring.serving.app import App
from fedfraud.scoring.serving.connections import IDLE_SECONDS, TimedConnection
from fedfraud.scoring.serving.enrichment import Sources
from fedfraud.scoring.serving.live_model import LiveModel
from fedfraud_common.errors import FedfraudError

log = logging.getLogger("fedfraud.service")

_FOLLOW_SECONDS = 0.25
_SHUTDOWN_SECONDS = 5
_THREAD_TURN_SECONDS = 0.0002


@dataclass(frozen=True)
class Listening:
    host: str
    port: int
    certificate: Path | None
    key: Path | None
    behind_tls_proxy: bool

    @property
    def url(self) -> str:
        return f"{'https' if self.certificate else 'http'}://{self.host}:{self.port}"


def serve(
    model: Path, where: Listening, token: str | None, sources: Sources, decision_log: Path | None
) -> None:
    access = Access(where.host, token)
    with _bound_socket(where, access) as listener:
        live = LiveModel(model, sources, decision_log)
        server = uvicorn.Server(_config(App(live, access), where))
        log.info("Serving model %s on %s", live.current.version, where.url)
        gc.freeze()  # Or a full collection walks every imported module in the middle of a payment.
        sys.setswitchinterval(_THREAD_TURN_SECONDS)  # Or a payment waits 5 ms for any other thread.
        try:
            with _repeating(live.follow, _FOLLOW_SECONDS):
                server.run([listener])
        finally:
            live.end_shadow()


@contextmanager
def _bound_socket(where: Listening, access: Access) -> Iterator[socket.socket]:
    family, *_, address = socket.getaddrinfo(where.host, where.port, type=socket.SOCK_STREAM)[0]
    if where.key and not where.certificate:
        raise FedfraudError("--tls-key needs --tls-certificate")
    if not ipaddress.ip_address(address[0]).is_loopback:
        reachable = f"{where.host} can be reached from other machines"
        if access.token is None:
            raise FedfraudError(f"{reachable}; give --token-file or FEDFRAUD_TOKEN")
        if not (where.certificate or where.behind_tls_proxy):
            raise FedfraudError(
                f"{reachable}, and records would cross the network in the clear; give --tls-certificate, "
                "or --behind-tls-proxy if callers reach it only through a proxy that gives TLS"
            )
    with socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind(address)
        except OSError as error:
            raise FedfraudError(f"cannot listen on {where.host}:{where.port}: {error.strerror}") from error
        yield listener


def _config(app: App, where: Listening) -> uvicorn.Config:
    config = uvicorn.Config(
        app,
        http=TimedConnection,
        ws="none",
        lifespan="off",
        ssl_certfile=where.certificate,
        ssl_keyfile=where.key,
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    try:
        config.load()
    except (ssl.SSLError, FileNotFoundError) as error:
        problem = f"{where.certificate} and {where.key} are not a PEM certificate and its key"
        raise FedfraudError(problem) from error
    return config


@contextmanager
def _repeating(work: Callable[[], None], seconds: float) -> Iterator[None]:
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(seconds):
            work()

    thread = threading.Thread(target=repeat, name="fedfraud-upkeep", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(_SHUTDOWN_SECONDS)
