"""Scoring together the requests that arrive together. None waits for another to come.

Most of what one payment costs is the calls into NumPy and the store, and those cost the same for many.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fedfraud.scoring.serving.fields import BadRecordError, JsonRecord

_MOST_REQUESTS = 64


class Scored(NamedTuple):
    version: str
    results: list[JsonRecord]


_Waiting = tuple[Sequence[object], "asyncio.Future[Scored]"]


class Batcher:
    def __init__(self, score: Callable[[Sequence[object]], Scored]) -> None:
        """`score` must change nothing if it finds a bad record."""
        self._score = score
        self._waiting: list[_Waiting] = []

    def submit(self, records: Sequence[object]) -> "asyncio.Future[Scored]":
        loop = asyncio.get_running_loop()
        if len(self._waiting) in (0, _MOST_REQUESTS):
            self._waiting = []
            loop.call_soon(self._flush, self._waiting)
        answer = loop.create_future()
        self._waiting.append((records, answer))
        return answer

    def _flush(self, batch: list[_Waiting]) -> None:
        if batch is self._waiting:
            self._waiting = []
        self._answer([(records, answer) for records, answer in batch if not answer.cancelled()])

    def _answer(self, batch: list[_Waiting]) -> None:
        try:
            version, results = self._score([record for records, _ in batch for record in records])
        except Exception as error:
            for waiting in batch:
                if isinstance(error, BadRecordError) and len(batch) > 1:  # Only its sender is to be refused.
                    self._answer([waiting])
                else:
                    waiting[1].set_exception(error)
            return
        start = 0
        for records, answer in batch:
            answer.set_result(Scored(version, results[start : start + len(records)]))
            start += len(records)
