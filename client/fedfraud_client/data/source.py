"""Opening a table, through the user's DuckDB query if there is one."""

from fedfraud_client.data.parts import Data, MemoryTable, find_parts
from fedfraud_client.data.table import Spelling, Table


class Reading(Spelling):
    query: str | None = None
    """A DuckDB SELECT in which the table is called `data`."""


def open_table(data: Data, reading: Reading | None = None) -> Table:
    reading = reading or Reading()
    table = Table(find_parts(data, reading.encoding), reading)
    if reading.query is None:
        return table
    from fedfraud_client.data.sql import select

    return Table([MemoryTable(select(table, reading.query), f"the query on {table.origin}")], reading)
