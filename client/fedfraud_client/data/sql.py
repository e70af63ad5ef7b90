"""Tables in DuckDB, typed by our rules rather than its sniffer, which guesses at dates and decimals."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfraud_client.data import numbers
from fedfraud_client.data.batches import BATCH_ROWS, as_text, is_text
from fedfraud_client.data.table import ParsableBatch, Table
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.columns import Kind

_CODE_LIKE = r"^(?:0\d|\+\d|\d{12})"  # Leading zeros, a plus or many digits would not survive as a number.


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


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def count(database: duckdb.DuckDBPyConnection, rows: str) -> int:
    return int(database.execute(f"SELECT count(*) FROM {rows}").fetchall()[0][0])


def batches(database: duckdb.DuckDBPyConnection, query: str) -> Iterator[pa.RecordBatch]:
    """The result as it comes, and at least one batch."""
    reader = database.sql(query).to_arrow_reader(BATCH_ROWS)
    yield pa.RecordBatch.from_pylist([], reader.schema)
    yield from reader


def load(
    database: duckdb.DuckDBPyConnection, name: str, table: Table, kinds: Mapping[str, Kind | None]
) -> None:
    """Create the table `name`. Numbers and times are parsed, categories are text, and None is as stored."""
    created = False
    for batch in table.batches(list(kinds)):
        rows = database.from_arrow(
            pa.table({name: _typed(batch, name, kind) for name, kind in kinds.items()})
        )
        rows.insert_into(name) if created else rows.create(name)
        created = True
    if not created:
        raise SiteError(Code.NO_ROWS, f"{table.origin} has a header and no rows")


def _typed(batch: ParsableBatch, name: str, kind: Kind | None) -> pa.Array:
    if kind is None:
        return batch.cells(name)
    if kind not in (Kind.NUMBER, Kind.TIME):
        text = pc.utf8_trim_whitespace(as_text(batch.cells(name)))
        return pc.if_else(pc.equal(text, ""), None, text)
    values = batch.exactly(name, kind)
    parsed = pa.array(values, mask=np.isnan(values))
    return parsed if kind is Kind.NUMBER else parsed.cast(pa.int64()).cast(pa.timestamp("s"))


def natural_kinds(table: Table) -> dict[str, Kind | None]:
    """Text stays text unless its head is all numbers or all times, so that a query can mend the rest."""
    kinds: dict[str, Kind | None] = {}
    for name in table.names:
        sample, kind = table.sample(name), table.kind(name)
        if len(sample) and not is_text(sample):  # DuckDB would move a zoned time to UTC.
            kinds[name] = Kind.TIME if getattr(sample.type, "tz", None) else None
        elif kind is Kind.NUMBER and _are_quantities(sample):
            kinds[name] = Kind.NUMBER
        else:
            kinds[name] = Kind.TIME if kind is Kind.TIME else Kind.CATEGORY
    return kinds


def _are_quantities(sample: pa.Array) -> bool:
    code_like = pc.any(pc.match_substring_regex(numbers.trimmed(sample), _CODE_LIKE)).as_py()
    return numbers.share_of_numbers(sample) == 1 and not code_like


def select(table: Table, query: str) -> pa.Table:
    with connect() as database:
        if [statement.type for statement in database.extract_statements(query)] != [
            duckdb.StatementType.SELECT
        ]:
            raise SiteError(Code.UNREADABLE_DATA, "the query must be one SELECT; the table is called `data`")
        load(database, "data", table, natural_kinds(table))
        return database.sql(query).to_arrow_table()
