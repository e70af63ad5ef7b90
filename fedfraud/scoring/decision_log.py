"""What the service decided: a line of JSON for each record, with its id and nothing else of it."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
from pydantic_core import from_json, to_json

from fedfraud_common.errors import FedfraudError

_COLUMNS = pa.schema(
    {"id": pa.string(), "time": pa.string(), "score": pa.float64(), "alert": pa.int8(), "model": pa.string()}
)
_START = b'{"id":'


class DecisionLog:
    """Several processes may share one file, as each write is appended whole."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = self._open()
        self._failure: OSError | None = None

    def _open(self) -> int:
        descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        if not _START.startswith(os.pread(descriptor, len(_START), 0)):
            os.close(descriptor)
            raise FedfraudError(f"{self._path} is not a decision log; choose another --decision-log")
        return descriptor

    def write(self, ids: Sequence[str | None], scores: Sequence[float], threshold: float, model: str) -> None:
        """A full disk must not stop payments, so a failure waits for `follow` to raise it."""
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        lines = b"".join(
            to_json({"id": id, "time": now, "score": score, "alert": int(score >= threshold), "model": model})
            + b"\n"
            for id, score in zip(ids, scores, strict=True)
        )
        try:
            os.write(self._descriptor, lines)
            self._failure = None
        except OSError as error:
            self._failure = error

    def follow(self) -> None:
        """Start a new file if the old one has been moved away, as logrotate does."""
        if not (self._path.exists() and os.path.samestat(self._path.stat(), os.fstat(self._descriptor))):
            fresh = self._open()
            os.dup2(fresh, self._descriptor, inheritable=False)
            os.close(fresh)
        if self._failure:
            raise FedfraudError(f"decisions are missing from {self._path}: {self._failure.strerror}")


def read_decisions(path: Path) -> pa.Table:
    """Every whole decision. A crash may have cut one short, and the next then follows it on its line."""
    batches = []
    with path.open("rb") as file:
        if not _START.startswith(file.peek()[: len(_START)]):
            raise FedfraudError(f"{path} is not a decision log")
        while lines := file.readlines(2**22):
            try:
                rows = [from_json(line[line.rindex(_START) :]) for line in lines if line.endswith(b"\n")]
                batches.append(pa.RecordBatch.from_pylist(rows, _COLUMNS))
            except (ValueError, TypeError) as error:
                raise FedfraudError(f"{path} holds a line that is no decision") from error
    return pa.Table.from_batches(batches, _COLUMNS)
