"""The one rule for every output: it never replaces an input, or a file that fedfraud did not write.

Most of our files show whose they are in their first bytes, wherever they have been copied. Those that
cannot, such as made-up payments, are listed with their hashes in a hidden file beside them.
"""

import glob
import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedfraud_common import files
from fedfraud_common.errors import FedfraudError

Mark = bytes
"""A pattern that the start of one kind of our files matches, in this release and earlier ones."""

MODEL: Mark = rb"fedfraud model \d"
SIGNALS: Mark = rb"fedfraud signals \d"
KIT: Mark = rb'format = \d+\naddress = "[^"]*"\nauthority = """\n-----BEGIN CERTIFICATE-----\n'
EXPORT: Mark = rb'\x08.\x12\x08fedfraud|\{"learner": \{"attributes": \{"fedfraud"'
JOB_RESULTS: dict[str, Mark] = {
    "model.fedfraud": MODEL,
    "metrics.json": rb'\{\n  "format": \d+,\n  "job": ',
    "report.html": rb"<!doctype html>.*<title>fedfraud: (?!evaluation)",
}
EVALUATION_RESULTS: dict[str, Mark] = {
    "evaluation.json": rb'\{.*\n  "format": \d+,\n  "data": ',
    "report.html": rb"<!doctype html>.*<title>fedfraud: evaluation",
}

_LIST = ".fedfraud-written"
_HEAD_BYTES = 2**18


def check(path: Path, mark: Mark, *inputs: object) -> None:
    """Raise unless `path` can be written, is none of the inputs, and is new or bears the mark."""
    refuse_inputs(path, *inputs)
    if holds_anything(path):
        with path.open("rb") as file:
            if not re.match(mark, file.read(_HEAD_BYTES), re.DOTALL):
                raise not_ours(path)


def check_folder(folder: Path, marks: dict[str, Mark], *inputs: object) -> None:
    for name, mark in marks.items():
        check(folder / name, mark, *inputs)


def refuse_inputs(path: Path, *inputs: object) -> None:
    """An input is a file, a folder or a pattern. Anything else, such as a table in memory, is passed over."""
    _require_folder(path.parent)
    if path.exists() and any(map(path.samefile, _files_of(inputs))):
        raise FedfraudError(f"{path} is also an input; choose another --out")


def holds_anything(path: Path) -> bool:
    """An empty file, as `mktemp` makes, has nothing to lose."""
    if path.exists() and not path.is_file():
        raise FedfraudError(f"cannot write to {path}: it is a folder or a device")
    return path.exists() and path.stat().st_size > 0


def not_ours(path: Path) -> FedfraudError:
    return FedfraudError(
        f"{path} exists, and is not an earlier result of this command; move it away, or choose another --out"
    )


def check_listed(folder: Path, *names: str) -> dict[str, str]:
    """Raise unless each file is new, or just as we last left it. Return the folder's list."""
    _require_folder(folder)
    known: dict[str, str] = json.loads((folder / _LIST).read_bytes()) if (folder / _LIST).exists() else {}
    for name in names:
        if holds_anything(folder / name) and known.get(name) != _hash(folder / name):
            raise not_ours(folder / name)
    return known


@contextmanager
def listed(folder: Path, *names: str) -> Iterator[None]:
    """Around the writing of files that bear no mark."""
    known = check_listed(folder, *names)
    try:
        yield
    finally:
        if written := {name: _hash(folder / name) for name in names if (folder / name).exists()}:
            files.write(folder / _LIST, json.dumps(known | written, indent=2))


def _require_folder(path: Path) -> None:
    """Find out before a long job, not after it, that its results cannot be written."""
    existing = next(folder for folder in (path.absolute(), *path.absolute().parents) if folder.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise FedfraudError(f"cannot write to {path}: {existing} is not a writable folder")


def _files_of(inputs: tuple[object, ...]) -> Iterator[Path]:
    for given in inputs:
        if isinstance(given, str | os.PathLike):
            path = Path(given).expanduser()
            matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 - it may be absolute
            for found in [path] if path.exists() else matches:
                yield from filter(Path.is_file, found.rglob("*") if found.is_dir() else [found])


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
