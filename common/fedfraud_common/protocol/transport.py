"""What both ends of the gRPC stream must agree on, and the kit that tells a site where to dial."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.contract import Contract
from fedfraud_common.features.roles import Name
from fedfraud_common.limits import MAX_MESSAGE_BYTES
from fedfraud_common.serialization import Record

SERVICE = "fedfraud.Grid"
JOIN, KNOCK = "Join", "Knock"
VERSION_HEADER, INSTANCE_HEADER = "fedfraud-protocol", "fedfraud-instance"
WELCOME = b"welcome"

CHANNEL_OPTIONS = (
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Pings hold an idle stream open through proxies, and find a dead one.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
)


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not host.isascii() or "/" in host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise FedfraudError(f"{address!r} is not HOST:PORT, such as fraud.example.org:9443")
    return host.strip("[]"), int(port)


def _checked(address: str) -> str:
    split_address(address)
    return address


Address = Annotated[str, AfterValidator(_checked)]


class Agreed(Record):
    """What the federation last trained on, so that a new member sees at once what it lacks."""

    label: Name
    contract: Contract


class Kit(Record):
    """What `server approve` hands a site. Nothing in it is secret."""

    format: Literal[1] = 1
    address: Address
    authority: str
    certificate: str
    agreed: Agreed | None = None
