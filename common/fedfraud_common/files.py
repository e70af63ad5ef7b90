"""Writing files whole or not at all, locking them, and reading TOML."""

import fcntl
import os
import secrets
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from fedfraud_common.errors import FedfraudError


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only if the block ends without an error."""
    make_folder(path.parent, private=private)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write(path: Path, content: bytes | str, *, private: bool = False) -> None:
    with replacing(path, private=private) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def make_folder(path: Path, *, private: bool = False) -> None:
    """Make a folder and its parents, unless it exists."""
    if not path.is_dir():
        make_folder(path.parent, private=private)
        path.mkdir(0o700 if private else 0o777, exist_ok=True)


def make_private(path: Path) -> None:
    """Take every right to a file or a folder from all but its owner."""
    if (mode := path.stat().st_mode) & 0o077:
        path.chmod(mode & 0o700)


def sync_folder(path: Path) -> None:
    """Put the names of a folder's new files on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def in_turn(path: Path) -> Iterator[None]:
    """Wait until no other thread or process is in a block that names this file."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def read_toml(path: Path) -> dict[str, object]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise FedfraudError(f"{path} is not valid TOML: {error}") from error
