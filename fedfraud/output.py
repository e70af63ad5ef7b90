"""Writing a table as CSV or Parquet, whole or not at all."""

import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from fedfraud import overwriting
from fedfraud_client.data.batches import as_text, is_text
from fedfraud_client.data.csv_file import FORMULA
from fedfraud_common import files
from fedfraud_common.errors import FedfraudError

_PARQUET_MARK = {b"fedfraud": b"table"}
_SCORES = rb'"score","alert"(,"[a-z]+_\d+")*'


def check_destination(path: Path, *inputs: str | Path | None) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise FedfraudError(f"{path} must end in .csv or .parquet")
    overwriting.refuse_inputs(path, *inputs)


def write_table(batches: Iterable[pa.RecordBatch], path: Path) -> int:
    """Write at least one batch, and return how many rows there were."""
    check_destination(path)
    as_csv = path.suffix.lower() == ".csv"
    pieces = map(_inert, batches) if as_csv else iter(batches)
    first, rows = next(pieces), 0
    if as_csv:
        overwriting.check(path, _csv_mark(first.schema.names))
    elif overwriting.holds_anything(path) and not _is_our_parquet(path):
        raise overwriting.not_ours(path)
    open_writer = pyarrow.csv.CSVWriter if as_csv else pyarrow.parquet.ParquetWriter
    with (
        files.replacing(path) as file,
        open_writer(file, first.schema.with_metadata(_PARQUET_MARK)) as writer,
    ):
        for batch in chain([first], pieces):
            writer.write_batch(batch)
            rows += batch.num_rows
    return rows


def _csv_mark(names: list[str]) -> overwriting.Mark:
    """A CSV file can bear no mark, but ours quote every name, and end in the columns that we add."""
    ending = re.escape(",".join(f'"{name}"' for name in names[-2:]).encode())
    return rb'("([^"]|"")*",)*(%b|%b)\n' % (ending, _SCORES)


def _is_our_parquet(path: Path) -> bool:
    try:
        return pyarrow.parquet.read_schema(path).metadata == _PARQUET_MARK
    except pa.ArrowInvalid:
        return False


def _inert(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""

    def escaped(text: pa.Array) -> pa.Array:
        formulas = pc.match_substring_regex(text, f"^'*{FORMULA}")
        return (
            pc.if_else(formulas, pc.binary_join_element_wise("'", text, ""), text)
            if pc.any(formulas).as_py()
            else text
        )

    columns = [escaped(as_text(column)) if is_text(column) else column for column in batch.columns]
    return pa.record_batch(columns, names=escaped(pa.array(batch.schema.names)).to_pylist())
