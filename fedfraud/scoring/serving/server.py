"""Starting the service: where it listens, and who may call it."""

import gc
import ipaddress
import logging
import socket
import ssl
from pathlib import Path

import uvicorn

from fedfraud.scoring.serving.app import create_app
from fedfraud.scoring.serving.switching import LiveModel
from fedfraud_common.errors import FedfraudError

log = logging.getLogger("fedfraud.service")

_SHORTEST_TOKEN = 16


def serve(
    model: Path, host: str, port: int, token: str | None, certificate: Path | None, key: Path | None
) -> None:
    family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    if token is None and not ipaddress.ip_address(address[0]).is_loopback:
        raise FedfraudError(f"{host} can be reached from other machines; give --token-file or FEDFRAUD_TOKEN")
    if token is not None and (len(token) < _SHORTEST_TOKEN or not token.isascii()):
        raise FedfraudError(f"the token must be at least {_SHORTEST_TOKEN} ASCII characters")
    if key and not certificate:
        raise FedfraudError("--tls-key needs --tls-certificate")
    live = LiveModel(model)
    config = uvicorn.Config(
        create_app(live, token),
        ssl_certfile=certificate,
        ssl_keyfile=key,
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=75,
    )
    try:
        config.load()
    except (ssl.SSLError, FileNotFoundError) as error:
        raise FedfraudError(f"{certificate} and {key} are not a PEM certificate and its key") from error
    with socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind(address)
        except OSError as error:
            raise FedfraudError(f"cannot listen on {host}:{port}: {error.strerror}") from error
        log.info(
            "Serving model %s on %s://%s:%d",
            live.current.version,
            "https" if certificate else "http",
            host,
            port,
        )
        gc.freeze()  # Or a full collection walks every imported module in the middle of a payment.
        uvicorn.Server(config).run([listener])
