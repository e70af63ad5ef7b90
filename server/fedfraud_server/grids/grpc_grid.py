"""A Grid over gRPC with mutual TLS. Sites dial in and hold one stream open each; no code travels."""

import logging
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import grpc
from cryptography import x509
from flwr.app import Error, Message

from fedfraud_common import flower, identity, transport
from fedfraud_common.errors import Code, FedfraudError
from fedfraud_common.limits import MAX_SITES
from fedfraud_common.protocol import PROTOCOL_VERSION
from fedfraud_common.records import MalformedError
from fedfraud_server.folder import CoordinatorFolder
from fedfraud_server.grids.base import QueueGrid

log = logging.getLogger("fedfraud.coordinator")

_Outbox = queue.SimpleQueue[Message | None]


class GrpcGrid(QueueGrid):
    def __init__(self, folder: CoordinatorFolder) -> None:
        super().__init__()
        self._folder = folder
        self._outboxes: dict[int, _Outbox] = {}
        self._lock = threading.Lock()
        handler = grpc.stream_stream_rpc_method_handler(self._join)
        self._server = grpc.server(
            ThreadPoolExecutor(2 * MAX_SITES, thread_name_prefix="fedfraud-stream"),
            [grpc.method_handlers_generic_handler(transport.SERVICE, {transport.METHOD: handler})],
            # Without this a second coordinator would share the port, and get some of the sites.
            options=(*transport.CHANNEL_OPTIONS, ("grpc.so_reuseport", 0)),
        )

    def __enter__(self) -> Self:
        key, certificate, authority = self._folder.tls_files()
        credentials = grpc.ssl_server_credentials([(key, certificate)], authority, require_client_auth=True)
        try:
            self._server.add_secure_port(self._folder.settings.listen, credentials)
        except RuntimeError as error:
            raise FedfraudError(
                f"cannot listen on {self._folder.settings.listen}; is the port in use?"
            ) from error
        self._server.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.stop(grace=None).wait()

    def get_node_ids(self) -> list[int]:
        with self._lock:
            return list(self._outboxes)

    def _dispatch(self, message: Message) -> None:
        with self._lock:
            if outbox := self._outboxes.get(message.metadata.dst_node_id):
                outbox.put(message)
            else:
                self._fail(message, Code.BEHIND)

    def _fail(self, message: Message, code: Code) -> None:
        self._replies.put(Message(Error(int(code)), reply_to=message))

    def _admit(self, context: grpc.ServicerContext) -> str:
        """TLS has shown that our authority signed the certificate. It must also be a member's."""
        certificate = x509.load_pem_x509_certificate(context.auth_context()["x509_pem_cert"][0])
        name = identity.common_name(certificate)
        if not self._folder.is_member(certificate):
            log.warning("Refused %r, which is not a member", name)
            context.abort(grpc.StatusCode.PERMISSION_DENIED, f"{name} is not approved, or was revoked")
        version = dict(context.invocation_metadata()).get(transport.VERSION_HEADER, "")[:20]
        if version != str(PROTOCOL_VERSION):
            problem = (
                f"{name} speaks protocol version {version}, and the coordinator version {PROTOCOL_VERSION}"
            )
            log.warning("Refused: %s", problem)
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, problem)
        return name

    def _join(self, replies: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        name = self._admit(context)
        node, outbox = flower.node_id(name), _Outbox()
        with self._lock:
            self._outboxes[node] = outbox
        context.add_callback(lambda: outbox.put(None))
        log.info("%s is connected", name)
        message = None
        try:
            yield transport.WELCOME
            while message := outbox.get():
                yield flower.to_wire(message)
                if (reply := next(replies, None)) is None:
                    return
                self._accept(reply, message)
                message = None
        finally:
            log.info("%s is disconnected", name)
            with self._lock:
                if self._outboxes.get(node) is outbox:
                    del self._outboxes[node]
            for unanswered in [message, *(outbox.get() for _ in range(outbox.qsize()))]:
                if unanswered:
                    self._fail(unanswered, Code.BEHIND)

    def _accept(self, data: bytes, message: Message) -> None:
        """A stream speaks only for its own site, and only to the request that it was last sent."""
        try:
            reply = flower.from_wire(data)
        except MalformedError:
            return self._fail(message, Code.BAD_REPLY)
        asked, answered = message.metadata, reply.metadata
        if (answered.src_node_id, answered.reply_to_message_id) != (asked.dst_node_id, asked.message_id):
            return self._fail(message, Code.BAD_REPLY)
        return self._replies.put(reply)
