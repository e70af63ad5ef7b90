"""Writing a table as CSV or Parquet, whole or not at all."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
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
_NO_HEADER = pyarrow.csv.WriteOptions(include_header=False)
_FIRST_WITH_EXPONENT = 1e10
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
    first = next(pieces)
    if as_csv:
        overwriting.check(path, _csv_mark(first.schema.names))
    elif overwriting.holds_anything(path) and not _is_our_parquet(path):
        raise overwriting.not_ours(path)
    with files.replacing(path) as file, ExitStack() as stack:
        if as_csv:
            pyarrow.csv.write_csv(first[:0], file)
            write = partial(pyarrow.csv.write_csv, output_file=file, write_options=_NO_HEADER)
        else:
            schema = first.schema.with_metadata(_PARQUET_MARK)
            # Measurements seldom repeat, and finding that out would take most of the writer's time.
            coded = [field.name for field in schema if not pa.types.is_floating(field.type)]
            write = stack.enter_context(
                pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=coded)
            ).write_batch
        beside = stack.enter_context(ThreadPoolExecutor(1))  # One batch is written while the next is made.
        writing, rows = beside.submit(write, first), first.num_rows
        for batch in pieces:
            writing.result()
            writing, rows = beside.submit(write, batch), rows + batch.num_rows
        writing.result()
    return int(rows)


def _csv_mark(names: list[str]) -> overwriting.Mark:
    """A CSV file can bear no mark, but ours quote every name, and end in the columns that we add."""
    ending = re.escape(",".join(f'"{name}"' for name in names[-2:]).encode())
    return rb'("([^"]|"")*",)*(%b|%b)\n' % (ending, _SCORES)


def _is_our_parquet(path: Path) -> bool:
    try:
        return bool(pyarrow.parquet.read_schema(path).metadata == _PARQUET_MARK)
    except pa.ArrowInvalid:
        return False


def _in_full(column: pa.Array) -> pa.Array:
    """Arrow would write a long id as 2.02603e+10, and every time with six decimals."""
    if pa.types.is_timestamp(column.type):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.timestamp("s", column.type.tz))
    is_long = (
        pa.types.is_floating(column.type) and (pc.max(pc.abs(column)).as_py() or 0) >= _FIRST_WITH_EXPONENT
    )
    return as_text(column) if is_long or pa.types.is_decimal(column.type) else column


def _inert(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""

    def escaped(text: pa.Array) -> pa.Array:
        formulas = pc.match_substring_regex(text, f"^'*{FORMULA}")
        return (
            pc.if_else(formulas, pc.binary_join_element_wise("'", text, ""), text)
            if pc.any(formulas).as_py()
            else text
        )

    columns = [escaped(column) if is_text(column) else _in_full(column) for column in batch.columns]
    return pa.record_batch(columns, names=escaped(pa.array(batch.schema.names)).to_pylist())
