"""Putting tables into DuckDB, and naming and counting what is there."""

from collections.abc import Mapping

import duckdb
import pyarrow as pa

from fedfraud_client.data.sql import Typing, typed_batches
from fedfraud_client.data.table import Table


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def count_rows(database: duckdb.DuckDBPyConnection, rows: str) -> int:
    return int(database.execute(f"SELECT count(*) FROM {rows}").fetchall()[0][0])


def load_table(
    database: duckdb.DuckDBPyConnection, name: str, table: Table, typings: Mapping[str, Typing]
) -> None:
    """Create the table `name`."""
    for place, batch in enumerate(typed_batches(table, typings)):
        rows = database.from_arrow(pa.table(batch))
        if place:
            rows.insert_into(name)
        else:
            rows.create(name)
