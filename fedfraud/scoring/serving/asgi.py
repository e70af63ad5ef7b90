"""The little of ASGI that the service needs. A framework's layers would take longer than a score does."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from pydantic_core import to_json
from uvicorn._types import ASGIReceiveCallable, ASGISendCallable

from fedfraud_common.limits import MAX_BODY_BYTES, MAX_BYTES_IN_FLIGHT

Header = tuple[bytes, bytes]
Headers = dict[bytes, bytes]

SMALL_BODY_BYTES = 2**15
TRY_AGAIN: Header = (b"retry-after", b"1")


class Reply(NamedTuple):
    body: bytes
    status: int = 200
    headers: tuple[Header, ...] = ()
    content_type: bytes = b"application/json"

    async def send(self, send: ASGISendCallable) -> None:
        about = ((b"content-type", self.content_type), (b"content-length", b"%d" % len(self.body)))
        await send({"type": "http.response.start", "status": self.status, "headers": about + self.headers})
        await send({"type": "http.response.body", "body": self.body})


def json_reply(content: object, status: int = 200, *headers: Header) -> Reply:
    return Reply(to_json(content, inf_nan_mode="null"), status, headers)


class RejectedError(Exception):
    def __init__(self, status: int, problem: str, *headers: Header) -> None:
        super().__init__(problem)
        self.reply = json_reply({"error": problem}, status, *headers)


class BodyBudget:
    """Bounds the memory that large bodies hold between them. Small ones are always let in."""

    def __init__(self) -> None:
        self._held = 0

    @asynccontextmanager
    async def read(self, headers: Headers, receive: ASGIReceiveCallable) -> AsyncIterator[bytearray]:
        """A request's body, which counts against the budget until the block ends."""
        _check_size(int(headers.get(b"content-length", 0)))
        body, more = bytearray(), True
        try:
            while more:
                message = await receive()
                if message["type"] != "http.request":
                    raise RejectedError(400, "the body was cut short")
                body += message["body"]
                self._held += len(message["body"])
                _check_size(len(body))
                if len(body) > SMALL_BODY_BYTES and self._held > MAX_BYTES_IN_FLIGHT:
                    raise RejectedError(503, "too many large requests are under way; try again", TRY_AGAIN)
                more = message["more_body"]
            yield body
        finally:
            self._held -= len(body)


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise RejectedError(413, f"a body holds at most {MAX_BODY_BYTES:,} bytes")
