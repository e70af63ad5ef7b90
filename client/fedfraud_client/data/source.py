"""Opening a table, through the user's DuckDB query if there is one."""

from fedfraud_client.data.edges import read_graph
from fedfraud_client.data.files import Data, MemoryTable, find_parts
from fedfraud_client.data.table import Spelling, Table
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.graph import Graph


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


def open_edges(edges: Data, reading: Reading | None = None) -> Table:
    """The table's query does not apply to its edges."""
    return open_table(edges, Reading(encoding=(reading or Reading()).encoding))


class SiteData:
    """A table, and perhaps the edges among its rows."""

    def __init__(self, data: Data, edges: Data | None, reading: Reading) -> None:
        self.table = open_table(data, reading)
        self.find, self.kind, self.read = self.table.find, self.table.kind, self.table.read
        self.has_edges = edges is not None
        self.outside_edges = 0
        """How many edges the last `graph` had to drop."""
        self._edges = None if edges is None else open_edges(edges, reading)

    def graph(self, id_column: str) -> Graph:
        if self._edges is None:
            raise SiteError(Code.NO_EDGES, "this model needs an edge file: `edges` or --edges")
        graph = read_graph(self.table, id_column, self._edges)
        self.outside_edges = graph.outside_edges
        return graph
