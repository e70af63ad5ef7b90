"""Finding a table's parts: files, the files of a folder or a pattern, or a table in memory."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet

from fedfraud_client.data.batches import BATCH_ROWS, Batch, Part, distinct_names, numbered
from fedfraud_client.data.csv_file import DelimitedFile
from fedfraud_common.errors import Code, SiteError

_PARQUET = (".parquet", ".pq")
_BUFFER_BYTES = 2**16  # Without a buffer, pyarrow reads a whole row group at once.
_DATA_SUFFIXES = (*_PARQUET, ".csv", ".tsv", ".txt", ".gz")


class Frame(Protocol):
    """A pandas, Polars or Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Data = str | os.PathLike[str] | Frame


class ParquetFile:
    def __init__(self, path: Path) -> None:
        self.origin = str(path)
        try:
            self._stored = pyarrow.parquet.read_schema(path).names
        except pa.ArrowInvalid as error:
            raise SiteError(Code.UNREADABLE_DATA, f"{path} is not a whole Parquet file") from error
        self.names = distinct_names(self._stored, self.origin)

    def batches(self, names: list[str]) -> Iterator[Batch]:
        stored = [self._stored[self.names.index(name)] for name in names]
        with pyarrow.parquet.ParquetFile(self.origin, pre_buffer=False, buffer_size=_BUFFER_BYTES) as file:
            batches = (cells.select(stored) for cells in file.iter_batches(BATCH_ROWS, columns=stored))
            yield from numbered(batches, names, self.origin)


class MemoryTable:
    def __init__(self, frame: Frame, origin: str = "the table") -> None:
        self.origin = origin
        try:
            table = pa.table(frame)
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise SiteError(
                Code.UNREADABLE_DATA, f"expected a path, or a pandas, Polars or Arrow table: {error}"
            ) from error
        self.names = distinct_names(table.column_names, origin)
        self._table = table.rename_columns(self.names)

    def batches(self, names: list[str]) -> Iterator[Batch]:
        return numbered(self._table.select(names).to_batches(BATCH_ROWS), names, self.origin)


def find_parts(data: Data, encoding: str) -> list[Part]:
    if not isinstance(data, str | os.PathLike):
        return [MemoryTable(data)]
    return [
        ParquetFile(path) if path.suffix.lower() in _PARQUET else DelimitedFile(path, encoding)
        for path in _find_files(Path(data).expanduser())
    ]


def _find_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if path.is_dir():
        found = [
            file
            for file in path.rglob("*")
            if file.suffix.lower() in _DATA_SUFFIXES
            and not any(step.startswith((".", "_")) for step in file.relative_to(path).parts)
        ]
    else:
        found = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207 - the pattern may be absolute
    if files := sorted(file for file in found if file.is_file()):
        return files
    raise SiteError(Code.UNREADABLE_DATA, f"no data file at {path}")
