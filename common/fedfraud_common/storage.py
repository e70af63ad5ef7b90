"""A record as a file: a line with its tag and format version, a SHA-256 checksum, and the packed record."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import TypeVar

from fedfraud_common import files, migrations
from fedfraud_common.errors import FedfraudError
from fedfraud_common.serialization import MalformedError, Record, split_packed

Stored = TypeVar("Stored", bound=Record)

_LARGEST_FILE = 2**29
_CHECKSUM_BYTES = 32
_FIRST_WITH_CHECKSUM = 2


class DamagedError(FedfraudError):
    """A stored file is not what was written."""


def encoded(record: Record, version: int) -> bytes:
    """The content of the record's file."""
    packed = record.pack()
    return b"".join([f"fedfraud {record.tag} {version}\n".encode(), hashlib.sha256(packed).digest(), packed])


def save(record: Record, path: Path, version: int, *, private: bool = False) -> None:
    files.write(path, encoded(record, version), private=private)


def load(kind: type[Stored], path: Path, version: int) -> Stored:
    """The record in a file of this format version or an earlier one."""
    return load_with_content(kind, path, version)[0]


def load_with_content(kind: type[Stored], path: Path, version: int) -> tuple[Stored, bytes]:
    """From one reading, so that the two belong together even if the file is replaced meanwhile."""
    with path.open("rb") as file:
        heading = re.fullmatch(rf"fedfraud {kind.tag} (\d+)\n".encode(), file.readline(64))
        if not heading:
            raise DamagedError(f"{path} is not a fedfraud {kind.tag}")
        if (found := int(heading[1])) > version:
            raise FedfraudError(f"{path} has format {found}, and this fedfraud reads {version}; upgrade it")
        checksum = file.read(_CHECKSUM_BYTES) if found >= _FIRST_WITH_CHECKSUM else None
        packed = file.read(min(os.fstat(file.fileno()).st_size, _LARGEST_FILE))
    if checksum not in (None, hashlib.sha256(packed).digest()):
        raise DamagedError(f"{path} is damaged: its checksum does not match. Copy it again from its source")
    try:
        record = kind.unpack(packed) if found == version else _migrated(kind, packed, range(found, version))
    except MalformedError as error:
        raise DamagedError(f"{path} is damaged: {error}") from error
    return record, b"".join([heading[0], checksum or b"", packed])


def _migrated(kind: type[Stored], packed: bytes, versions: range) -> Stored:
    _, text, arrays = split_packed(packed)
    try:
        fields = json.loads(text)
        for version in versions:
            fields = migrations.STEPS[kind.tag, version](fields)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise MalformedError(f"its fields are not those of format {versions.start}") from error
    return kind.from_parts(json.dumps(fields).encode(), arrays)
