"""Writing a table as CSV or Parquet, whole or not at all."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from fedfraud_client.data.batches import as_text, is_text
from fedfraud_client.data.csv_file import FORMULA
from fedfraud_common import files
from fedfraud_common.errors import FedfraudError


def check_destination(path: Path, *inputs: str | Path | None) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise FedfraudError(f"{path} must end in .csv or .parquet")
    refuse_to_overwrite(path, *inputs)


def refuse_to_overwrite(path: Path, *inputs: str | Path | None) -> None:
    if path.exists() and any(given and Path(given).exists() and path.samefile(given) for given in inputs):
        raise FedfraudError(f"{path} is also an input; choose another --out")


def write_table(batches: Iterable[pa.RecordBatch], path: Path) -> int:
    """Write at least one batch, and return how many rows there were."""
    check_destination(path)
    as_csv = path.suffix.lower() == ".csv"
    pieces = map(_inert, batches) if as_csv else iter(batches)
    first, rows = next(pieces), 0
    open_writer = pyarrow.csv.CSVWriter if as_csv else pyarrow.parquet.ParquetWriter
    with files.replacing(path) as file, open_writer(file, first.schema) as writer:
        for batch in chain([first], pieces):
            writer.write_batch(batch)
            rows += batch.num_rows
    return rows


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
