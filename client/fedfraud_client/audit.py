"""The site's record of every request and reply: JSON lines, each holding the hash of the one before."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from fedfraud_common.errors import FedfraudError
from fedfraud_common.serialization import Record

_START = "0" * 64
_LONGEST_LINE = 1 << 16


class Entry(Record):
    time: str
    job: str | None
    asked: tuple[str, ...]
    """The types of the request's records."""
    step: int | None
    cohort: int | None
    request_digest: str
    reply: str
    reply_bytes: int
    reply_sha256: str
    previous: str = _START


class AuditLog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._head, self._size = _START, 0

    def append(self, entry: Entry) -> None:
        """Write one whole line or none. The gate sends no reply that this has not recorded."""
        descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if (size := os.fstat(descriptor).st_size) != self._size:  # Another process wrote last.
                tail = os.pread(descriptor, _LONGEST_LINE, max(0, size - _LONGEST_LINE)).splitlines()
                self._head = _hash(tail[-1]) if tail else _START
            line = entry.model_copy(update={"previous": self._head}).model_dump_json().encode()
            if os.write(descriptor, line + b"\n") <= len(line):
                os.ftruncate(descriptor, size)
                raise OSError(f"no room to write {self._path}")
            self._head, self._size = _hash(line), size + len(line) + 1
        finally:
            os.close(descriptor)

    def verified(self) -> Iterator[tuple[Entry, str]]:
        """Each entry with its hash, stopping with an error where the chain is broken."""
        if not self._path.exists():
            return
        head = _START
        with self._path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    entry = Entry.model_validate_json(line)
                except ValidationError as error:
                    raise FedfraudError(f"{self._path}, line {number} is not an audit entry") from error
                if entry.previous != head:
                    raise FedfraudError(f"{self._path} was changed or cut just before line {number}")
                head = _hash(line.rstrip(b"\n"))
                yield entry, head


def _hash(line: bytes) -> str:
    return hashlib.sha256(line).hexdigest()
