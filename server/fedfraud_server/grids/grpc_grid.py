"""A Grid over gRPC with mutual TLS. Sites dial in and hold one stream open each; no code travels."""

import itertools
import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Self

import grpc
from cryptography import x509
from flwr.app import Error, Message

from fedfraud_common.errors import Code, FedfraudError
from fedfraud_common.limits import MAX_SITES
from fedfraud_common.protocol import flower, transport
from fedfraud_common.protocol.messages import PROTOCOL_VERSION
from fedfraud_common.secagg import identity
from fedfraud_common.serialization import MalformedError
from fedfraud_server.grids.base import QueueGrid
from fedfraud_server.service.folder import CoordinatorFolder

log = logging.getLogger("fedfraud.coordinator")

_REPLACED_REMEMBERED = 1000


@dataclass
class _Stream:
    name: str
    key: str
    instance: str
    """Tells a second process of a site from the same one dialling again."""
    serial: int
    context: grpc.ServicerContext
    outbox: queue.SimpleQueue[Message | None] = field(default_factory=queue.SimpleQueue)

    @property
    def node(self) -> int:
        return flower.node_id(self.name)


class GrpcGrid(QueueGrid):
    def __init__(self, folder: CoordinatorFolder) -> None:
        super().__init__()
        self._folder = folder
        self._streams: dict[int, _Stream] = {}
        self._replaced: deque[tuple[str, str]] = deque(maxlen=_REPLACED_REMEMBERED)
        self._serials = itertools.count()
        self._lock = threading.Lock()
        handlers = {
            transport.JOIN: grpc.stream_stream_rpc_method_handler(self._join),
            transport.KNOCK: grpc.unary_unary_rpc_method_handler(self._knock),
        }
        self._server = grpc.server(
            ThreadPoolExecutor(2 * MAX_SITES, thread_name_prefix="fedfraud-stream"),
            [grpc.method_handlers_generic_handler(transport.SERVICE, handlers)],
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
        self._raise_if_interrupted()
        with self._lock:
            return list(self._streams)

    def connections(self) -> dict[str, int]:
        """The connected sites, each with a number that changes when it dials again."""
        with self._lock:
            return {stream.name: stream.serial for stream in self._streams.values()}

    def drop_all_but(self, keys: Mapping[str, str]) -> None:
        with self._lock:
            dropped = [stream for stream in self._streams.values() if keys.get(stream.name) != stream.key]
        for stream in dropped:
            stream.context.cancel()

    def _dispatch(self, message: Message) -> None:
        with self._lock:
            if stream := self._streams.get(message.metadata.dst_node_id):
                stream.outbox.put(message)
            else:
                self._fail(message, Code.BEHIND)

    def _fail(self, message: Message, code: Code) -> None:
        self._replies.put(Message(Error(int(code)), reply_to=message))

    def _admit(self, context: grpc.ServicerContext) -> _Stream:
        """TLS has shown that our authority signed the certificate. It must also be a member's."""
        certificate = x509.load_pem_x509_certificate(context.auth_context()["x509_pem_cert"][0])
        name = identity.common_name(certificate)
        if not self._folder.is_member(certificate):
            log.warning("Refused %r, which is not a member", name)
            context.abort(grpc.StatusCode.PERMISSION_DENIED, f"{name} is not approved, or was revoked")
        headers = dict(context.invocation_metadata())
        version = headers.get(transport.VERSION_HEADER, "")[:20]
        if version != str(PROTOCOL_VERSION):
            problem = (
                f"{name} speaks protocol version {version}, and the coordinator version {PROTOCOL_VERSION}"
            )
            log.warning("Refused: %s", problem)
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, problem)
        instance = headers.get(transport.INSTANCE_HEADER, "")[:64]
        return _Stream(name, identity.public_text(certificate), instance, next(self._serials), context)

    def _knock(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        """For `client check`: whether a site would be let in, and the time here."""
        self._admit(context)
        return int(time.time()).to_bytes(8)

    def _register(self, stream: _Stream) -> None:
        """A site's newer process replaces its older, which gets in again only when no other is there."""
        with self._lock:
            older = self._streams.get(stream.node)
            if (
                older
                and older.instance != stream.instance
                and (stream.name, stream.instance) in self._replaced
            ):
                stream.context.abort(
                    grpc.StatusCode.ALREADY_EXISTS, f"a newer process has connected as {stream.name}"
                )
            self._streams[stream.node] = stream
            if older and older.instance != stream.instance:
                self._replaced.append((older.name, older.instance))
        if older:
            older.context.cancel()
        if not stream.context.add_callback(lambda: stream.outbox.put(None)):
            stream.outbox.put(None)

    def _join(self, replies: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        stream = self._admit(context)
        self._register(stream)
        log.info("%s is connected", stream.name)
        message, failure = None, Code.BEHIND
        try:
            yield transport.WELCOME
            while message := stream.outbox.get():
                yield flower.to_wire(message)
                if (data := next(replies, None)) is None:
                    return
                if (reply := _reply_to(message, data)) is None:
                    log.warning("%s sent something that is no reply to its request", stream.name)
                    failure = Code.BAD_REPLY
                    return
                self._replies.put(reply)
                message = None
        finally:
            log.info("%s is disconnected", stream.name)
            with self._lock:
                if self._streams.get(stream.node) is stream:
                    del self._streams[stream.node]
            for unanswered in [message, *(stream.outbox.get() for _ in range(stream.outbox.qsize()))]:
                if unanswered:
                    self._fail(unanswered, failure)


def _reply_to(message: Message, data: bytes) -> Message | None:
    """A stream speaks only for its own site, and only to the request that it was last sent."""
    try:
        reply = flower.from_wire(data)
    except MalformedError:
        return None
    asked, answered = message.metadata, reply.metadata
    is_own = (answered.src_node_id, answered.reply_to_message_id) == (asked.dst_node_id, asked.message_id)
    return reply if is_own else None
