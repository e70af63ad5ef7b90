"""Flower messages, and the only uses of Flower's private parts. A contract test covers each of them."""

import time
from collections.abc import Sequence

from flwr.app import ConfigRecord, Message, MessageType, Metadata, RecordDict
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as ProtoMessage
from flwr.supercore.run import Run as Run
from flwr.supercore.task_identity import TaskIdentity

from fedfraud_common.secagg.masking import digest
from fedfraud_common.serialization import MalformedError

_RECORD, _PARTS = "fedfraud", "parts"
_COORDINATOR_NODE = 1
_FOR_EVER = 1e9  # Deadlines are the coordinator's own affair, and must not rest on the sites' clocks.


def node_id(site: str) -> int:
    return int.from_bytes(digest(site.encode())[:7], "big") + _COORDINATOR_NODE + 1


def content_of(parts: Sequence[bytes]) -> RecordDict:
    return RecordDict({_RECORD: ConfigRecord({_PARTS: list(parts)})})


def parts_of(message: Message) -> list[bytes]:
    try:
        parts = message.content[_RECORD][_PARTS]
    except (KeyError, ValueError) as error:
        raise MalformedError("not a fedfraud message") from error
    found = [part for part in parts if isinstance(part, bytes)] if isinstance(parts, list) else []
    if not isinstance(parts, list) or len(found) != len(parts):
        raise MalformedError("not a fedfraud message")
    return found


def new_message(
    content: RecordDict, node: int, message_type: str = MessageType.QUERY, message_id: str = ""
) -> Message:
    """Flower's public constructor cannot set an id."""
    allow_plain_messages()
    metadata = Metadata(
        run_id=TaskIdentity.run_id,
        message_id=message_id,
        src_node_id=TaskIdentity.node_id,
        dst_node_id=node,
        reply_to_message_id="",
        group_id="",
        created_at=time.time(),
        ttl=_FOR_EVER,
        message_type=message_type,
        src_task_id=TaskIdentity.task_id,
    )
    return Message(content=content, metadata=metadata)  # type: ignore[call-overload, no-any-return]


def allow_plain_messages() -> None:
    """A message wants the identity of a task, which only Flower's own runtime provides."""
    try:
        _ = TaskIdentity.run_id
    except RuntimeError:
        TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = 0, _COORDINATOR_NODE, 0


def to_wire(message: Message) -> bytes:
    data: bytes = message_to_proto(message).SerializeToString()
    return data


def from_wire(data: bytes) -> Message:
    try:
        return message_from_proto(ProtoMessage.FromString(data))
    except Exception as error:  # Protobuf and Flower each raise several types.
        raise MalformedError("not a Flower message") from error
