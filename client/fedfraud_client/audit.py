"""The site's record of every request and reply: JSON lines, each holding the hash of the one before.

A line is on disk before its reply leaves. So a last line that a crash has torn is of a reply that never
left, and the next entry takes its place.
"""

import fcntl
import hashlib
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

from pydantic import JsonValue, ValidationError

from fedfraud_common import files
from fedfraud_common.errors import FedfraudError
from fedfraud_common.serialization import Record

_START = "0" * 64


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
    settings: dict[str, JsonValue] | None = None
    """All of the job's, when it is opened or tried in a dry run."""
    members: tuple[str, ...] | None = None
    """The sites that take part in it."""
    codes: tuple[str, ...] | None = None
    """The problems that a dry run told of."""
    torn_bytes: int | None = None
    """The length of the torn line that this one replaced."""
    previous: str = _START

    def line(self) -> str:
        return self.model_dump_json(exclude={name for name in _OCCASIONAL if getattr(self, name) is None})


_OCCASIONAL = [name for name, field in Entry.model_fields.items() if field.default is None]


class AuditLog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = 0
        self.head = _START
        """The hash of the last line that this process wrote."""

    def append(self, entry: Entry) -> None:
        """Put one whole line on disk, or raise. The gate sends no reply that this has not recorded."""
        descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            size, head, torn = os.fstat(descriptor).st_size, self.head, 0
            if not size:
                head = _START
                files.sync_folder(self._path.parent)
            elif size != self._size:  # Another process wrote last.
                head, torn = _mend(descriptor)
                size = os.fstat(descriptor).st_size
            line = entry.model_copy(update={"previous": head, "torn_bytes": torn or None}).line().encode()
            if os.write(descriptor, line + b"\n") <= len(line):
                os.ftruncate(descriptor, size)
                raise OSError(f"no room to write {self._path}")
            os.fsync(descriptor)
            self.head, self._size = _hash(line), size + len(line) + 1
        finally:
            os.close(descriptor)

    def verified(self, kept_head: str | None = None) -> Iterator[tuple[Entry, str]]:
        """Each entry with its hash, stopping with an error where the chain is broken.

        `kept_head` is a hash from an earlier day. Only a log that has kept every line up to it holds it.
        """
        head, missing = _START, kept_head
        for number, line in enumerate(self._lines(), 1):
            if (entry := _parse(line)) is None:
                if not line.endswith(b"\n"):
                    break
                raise FedfraudError(f"{self._path}, line {number} is not an audit entry")
            if entry.previous != head:
                raise FedfraudError(f"{self._path} was changed or cut just before line {number}")
            if (head := _hash(line.rstrip(b"\n"))) == kept_head:
                missing = None
            yield entry, head
        if missing is not None:
            raise FedfraudError(
                f"no line of {self._path} has the hash {kept_head}: the log was cut or rewritten since"
            )

    def _lines(self) -> Iterator[bytes]:
        if self._path.exists():
            with self._path.open("rb") as lines:
                yield from lines


def _mend(descriptor: int) -> tuple[str, int]:
    """Make the log end in a whole line. Return that line's hash, and how many bytes were cut off."""
    with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as log:
        end = log.rfind(b"\n") + 1
        last, rest = log[log.rfind(b"\n", 0, max(0, end - 1)) + 1 : end], log[end:]
    if _parse(rest):  # It lacks only its line break.
        os.write(descriptor, b"\n")
        return _hash(rest), 0
    if rest:
        os.ftruncate(descriptor, end)
    return _hash(last[:-1]) if last else _START, len(rest)


def _parse(line: bytes) -> Entry | None:
    try:
        return Entry.model_validate_json(line)
    except ValidationError:
        return None


def _hash(line: bytes) -> str:
    return hashlib.sha256(line).hexdigest()
