"""The site's end of the gRPC stream. The site dials out, and listens on no port."""

import queue
import threading
from collections.abc import Iterator

import grpc
from flwr.app import Context, RecordDict

from fedfraud_client.app import client_app
from fedfraud_client.folder import SiteFolder
from fedfraud_client.gate import Gate
from fedfraud_common import flower, identity, transport
from fedfraud_common.errors import FedfraudError
from fedfraud_common.protocol import PROTOCOL_VERSION

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
_FINAL = (
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.ALREADY_EXISTS,
)


class Connection:
    def __init__(self, site: SiteFolder) -> None:
        self._site = site
        gate = Gate(site)
        self._app = client_app(lambda _: gate)
        self._context = Context(0, flower.node_id(site.name), {}, RecordDict(), {})
        self._stopping = threading.Event()
        self._channel: grpc.Channel | None = None
        self._pause = _FIRST_PAUSE
        self._last_problem = ""

    def run(self) -> None:
        """Answer the coordinator until stopped or turned away, dialling again whenever the line drops."""
        while not self._stopping.is_set():
            try:
                self._converse()
            except grpc.RpcError as error:
                if error.code() in _FINAL:
                    raise FedfraudError(f"the coordinator refused this site: {error.details()}") from error
                if not self._stopping.is_set() and error.details() != self._last_problem:
                    self._last_problem = error.details()
                    self._site.log.warning("No connection, and trying again: %s", error.details())
            self._stopping.wait(self._pause)
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    def stop(self) -> None:
        self._stopping.set()
        if self._channel is not None:
            self._channel.close()

    def _converse(self) -> None:
        kit = self._site.kit()
        credentials = grpc.ssl_channel_credentials(
            kit.authority.encode(), identity.key_to_pem(self._site.key), kit.certificate.encode()
        )
        options = (
            *transport.CHANNEL_OPTIONS,
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_retries", 0),
        )
        replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        with grpc.secure_channel(kit.address, credentials, options) as self._channel:
            try:
                join = self._channel.stream_stream(f"/{transport.SERVICE}/{transport.METHOD}")
                requests: Iterator[bytes] = join(
                    iter(replies.get, None), metadata=[(transport.VERSION_HEADER, str(PROTOCOL_VERSION))]
                )
                for request in requests:
                    if request == transport.WELCOME:
                        self._site.log.info("Connected to %s", kit.address)
                        self._pause, self._last_problem = _FIRST_PAUSE, ""
                    else:
                        replies.put(flower.to_wire(self._app(flower.from_wire(request), self._context)))
            finally:
                replies.put(None)
