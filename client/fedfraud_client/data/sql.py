"""Tables in DuckDB, typed by our rules rather than its sniffer, which guesses at dates and decimals."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Literal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfraud_client.data import dates, numbers
from fedfraud_client.data.batches import BATCH_ROWS, as_text, is_text, share_matching, trimmed
from fedfraud_client.data.table import ParsableBatch, Table
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.columns import Kind

Typing = Literal["stored", "text", "key", "whole", "number", "clock", "instant"]

_CODE_LIKE = r"^(?:0\d+|\+\d+|\d{12,}|\d[.,]\d+e\+1[1-9])$|:"
"""These would not come out of a number as they went in."""
_WHOLE = r"^-?\d+$"


@contextmanager
def connect(memory: str | None = None) -> Iterator[duckdb.DuckDBPyConnection]:
    """A private database that spills to a private folder and downloads nothing."""
    with tempfile.TemporaryDirectory(prefix="fedfraud-") as folder:
        settings: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": folder,
        }
        try:
            with duckdb.connect(config=settings | ({"memory_limit": memory} if memory else {})) as database:
                database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                yield database
        except duckdb.Error as error:
            raise SiteError(Code.UNREADABLE_DATA, f"DuckDB: {error}") from error


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def batches(database: duckdb.DuckDBPyConnection, query: str) -> Iterator[pa.RecordBatch]:
    """The result as it comes, and at least one batch."""
    reader = database.sql(query).to_arrow_reader(BATCH_ROWS)
    yield pa.RecordBatch.from_pylist([], reader.schema)
    yield from reader


def typed_batches(table: Table, typings: Mapping[str, Typing]) -> Iterator[pa.RecordBatch]:
    """At least one batch. A gap is null in every column that is not as stored or text."""
    batch, zone = None, table.contract.zone
    for batch in table.batches(list(typings)):
        yield pa.record_batch({name: _typed(batch, name, typing, zone) for name, typing in typings.items()})
    if batch is None:
        raise SiteError(Code.NO_ROWS, f"{table.origin} has a header and no rows")


def _typed(batch: ParsableBatch, name: str, typing: Typing, zone: str | None) -> pa.Array:
    if typing == "stored":
        return batch.cells(name)
    if typing == "key":
        return batch.keys(name)
    if typing == "text":
        text = pc.utf8_trim_whitespace(as_text(batch.cells(name)))
        return pc.if_else(pc.equal(text, ""), None, text)
    values = batch.exactly(name, {"clock": Kind.TIME, "instant": Kind.INSTANT}.get(typing, Kind.NUMBER))
    if typing in ("whole", "number"):
        return pa.array(values, mask=np.isnan(values)).cast(pa.int64() if typing == "whole" else pa.float64())
    micros = pa.array(np.round(values * 1e6), mask=np.isnan(values)).cast(pa.int64(), safe=False)
    return micros.cast(pa.timestamp("us", zone if typing == "instant" else None))


def natural_typings(table: Table) -> dict[str, Typing]:
    """Text stays text unless it is all numbers or all times, so that a query can mend the rest.

    An id comes out as it went in: whole numbers are looked at to the end of the table.
    """
    typings = {name: _typing_of_head(table, name) for name in table.names}
    whole = [name for name, typing in typings.items() if typing == "whole"]
    for batch in table.batches(whole) if whole else ():
        for name in whole:
            typing = _typing_of_numbers(trimmed(batch.cells(name)))
            typings[name] = max(typings[name], typing, key=("whole", "number", "text").index)
    return typings


def _typing_of_head(table: Table, name: str) -> Typing:
    sample, guess = table.sample(name), table.guess(name)
    if len(sample) and not is_text(sample):
        return "stored"
    if len(sample) and (typing := _typing_of_numbers(trimmed(sample))) != "text":
        return typing
    if guess.kind is not Kind.TIME or share_matching(trimmed(sample), dates.PATTERN) < 1:
        return "text"
    if np.isnan(dates.Dates(sample).offsets()).all():
        return "clock"
    return "instant" if table.contract.zone else "text"  # Only text can keep offsets that fit no zone.


def _typing_of_numbers(text: pa.Array) -> Typing:
    values = pc.unique(text).drop_null()
    if share_matching(values, _CODE_LIKE) or share_matching(values, "^(?:[ytnf]|yes|no)$"):
        return "text"
    if not len(values) or share_matching(values, _WHOLE) == 1:
        return "whole"
    return "number" if numbers.are_flags(values) or pc.all(numbers.are_numbers(values)).as_py() else "text"
