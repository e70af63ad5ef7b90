"""Finding a table's parts: a file, every file of a folder or a pattern, or a table in memory."""

import glob
import os
import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet

from fedfraud_client.data import formats
from fedfraud_client.data.batches import BATCH_ROWS, Batch, Part, distinct_names, numbered
from fedfraud_client.data.constants import with_constants
from fedfraud_client.data.csv_file import DelimitedFile
from fedfraud_common import parallel
from fedfraud_common.errors import Code, SiteError

_BUFFER_BYTES = 2**16  # Without a buffer, pyarrow reads a whole row group at once.
_CELLS_A_STRIP, _ROWS_BUFFERED = 2**20, 2**19
"""pyarrow holds a dictionary and pages for each column that it is reading, as large as so many rows."""
_NOT_DATA = re.compile(
    r"(?i)_(?:success|(?:common_)?metadata|temporary|(?:started|committed)_.*)|thumbs\.db|desktop\.ini"
    r"|(?:readme|licen[cs]e)(?:\.md|\.txt)?"
)
"""What Spark, Windows and publishers leave beside the data. Hidden files are passed over too."""


class Frame(Protocol):
    """A pandas, Polars or Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Data = str | os.PathLike[str] | Frame


class ParquetFile:
    separator = ""

    def __init__(self, source: Path | pa.NativeFile, origin: str) -> None:
        self.origin = origin
        self._source = source
        try:
            self._stored = pyarrow.parquet.read_schema(source).names
        except (pa.ArrowException, OSError) as error:
            raise SiteError(Code.UNREADABLE_DATA, f"{origin} is not a whole Parquet file") from error
        self.names = distinct_names(self._stored, origin)

    def batches(self, names: list[str]) -> Iterator[Batch]:
        with self._opened() as file:
            yield from self._read(file, names)

    def strips(self, names: list[str]) -> Iterator[Iterator[Batch]]:
        """A pass over the rows for every few columns. All read one open file, even if it is replaced."""
        with self._opened() as file:
            width = max(parallel.CORES, _CELLS_A_STRIP // min(file.metadata.num_rows + 1, _ROWS_BUFFERED))
            for some in parallel.chunks(len(names), width):
                yield self._read(file, names[some])

    def _opened(self) -> pyarrow.parquet.ParquetFile:
        return pyarrow.parquet.ParquetFile(self._source, pre_buffer=False, buffer_size=_BUFFER_BYTES)

    def _read(self, file: pyarrow.parquet.ParquetFile, names: list[str]) -> Iterator[Batch]:
        stored = [self._stored[self.names.index(name)] for name in names]
        batches = (cells.select(stored) for cells in file.iter_batches(BATCH_ROWS, columns=stored))
        yield from numbered(batches, names, self.origin)


class MemoryTable:
    origin = "the table"
    separator = ""

    def __init__(self, frame: Frame) -> None:
        try:
            table = pa.table(frame)
        except (pa.ArrowException, TypeError, ValueError, KeyError) as error:
            raise SiteError(
                Code.UNREADABLE_DATA, f"expected a path, or a pandas, Polars or Arrow table: {error}"
            ) from error
        self.names = distinct_names(table.column_names, self.origin)
        self._table = table.rename_columns(self.names)

    def batches(self, names: list[str]) -> Iterator[Batch]:
        return numbered(self._table.select(names).to_batches(BATCH_ROWS), names, self.origin)


def find_parts(data: Data, encoding: str) -> list[Part]:
    if not isinstance(data, str | os.PathLike):
        return [MemoryTable(data)]
    return [_open(path, encoding) for path in find_files(data)]


def _open(path: Path, encoding: str) -> Part:
    file: Part = ParquetFile(path, str(path)) if formats.is_parquet(path) else DelimitedFile(path, encoding)
    folders = list(takewhile(lambda folder: "=" in folder[1:], reversed(path.parent.parts)))
    pairs = (map(unquote, folder.split("=", 1)) for folder in reversed(folders))  # Hive's `channel=web`.
    constants = {name: value.replace("__HIVE_DEFAULT_PARTITION__", "") for name, value in pairs}
    return with_constants(file, constants)


def find_files(data: str | os.PathLike[str]) -> list[Path]:
    """The files that a path, a folder or a pattern stands for."""
    path = Path(data).expanduser()
    if path.is_file():
        return [path]
    found = [path] if path.is_dir() else _matching(str(path))
    files = sorted({file for each in found for file in _within(each)})
    if not files:
        raise SiteError(Code.UNREADABLE_DATA, f"no data file at {path}")
    formats.refuse_versioned_tables(files)
    return files


def _matching(pattern: str) -> list[Path]:
    found = map(Path, glob.glob(pattern, recursive=True))  # noqa: PTH207 - the pattern may be absolute
    return [path for path in found if not _NOT_DATA.fullmatch(path.name)]


def _within(path: Path) -> list[Path]:
    """Unlike a glob, this fails on a folder that it may not list."""
    if not path.is_dir():
        return [path]
    shown = (
        each
        for each in path.iterdir()
        if not each.name.startswith(".") and not _NOT_DATA.fullmatch(each.name)
    )
    return [file for each in shown for file in _within(each)]
