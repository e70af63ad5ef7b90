"""A deadline for every connection. uvicorn's own runs only from an answer to the next byte."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fedfraud_common.limits import MAX_HEAD_BYTES, MAX_REQUEST_SECONDS

IDLE_SECONDS = 75
"""Longer than the minute for which balancers keep an idle connection, so that they close it first."""

_ANSWER_SECONDS = 120
_PARTING_SECONDS = 3
_CHECK_SECONDS = 1


class TimedConnection(HttpToolsProtocol):
    """Drops a caller that sends nothing, stalls in a request, or does not take its answer."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._head_bytes: int | None = 0
        self._allow(MAX_REQUEST_SECONDS)
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            if self._head_bytes > MAX_HEAD_BYTES:
                return self.transport.abort()
            self._head_bytes += len(data)
        return super().data_received(data)

    def on_message_begin(self) -> None:
        self._allow(MAX_REQUEST_SECONDS)
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        self._allow(_ANSWER_SECONDS + IDLE_SECONDS)
        super().on_message_complete()

    def shutdown(self) -> None:
        if self.cycle and self.cycle.more_body:
            self._allow(_PARTING_SECONDS)
        super().shutdown()

    def _allow(self, seconds: float) -> None:
        self._deadline = self.loop.time() + seconds

    def _watch(self) -> None:
        self._timer = self.loop.call_later(_CHECK_SECONDS, self._watch)
        if self.loop.time() > self._deadline:
            self.transport.abort()
