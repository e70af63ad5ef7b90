"""An edge file, whose `source` and `target` columns refer to a table's ids."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfraud_client.data.table import Table
from fedfraud_common.arrays import Ints
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.graph import Graph
from fedfraud_common.limits import MAX_EDGES

ENDS = ("source", "target")


def read_ids(table: Table, *names: str) -> list[pa.ChunkedArray]:
    """As text, and null for a gap."""
    pieces: list[list[pa.Array]] = [[] for _ in names]
    rows = 0
    for batch in table.batches(names):
        for column, name in zip(pieces, names, strict=True):
            column.append(batch.keys(name))
        if (rows := rows + len(pieces[0][-1])) > MAX_EDGES:
            raise SiteError(
                Code.UNREADABLE_DATA, f"{table.origin} has more than {MAX_EDGES:,} rows, the limit"
            )
    return [pa.chunked_array(column, pa.string()) for column in pieces]


def node_ids(nodes: Table, id_column: str) -> pa.ChunkedArray:
    if not nodes.find(id_column):
        raise SiteError(Code.BAD_NODE_IDS, f"{nodes.origin} has no column {id_column!r}, the job's `id`")
    (ids,) = read_ids(nodes, id_column)
    firsts = places_among(ids, ids)
    if (repeated := (firsts >= 0) & (firsts != np.arange(len(ids)))).any():
        twice = ids[int(repeated.argmax())].as_py()
        raise SiteError(Code.BAD_NODE_IDS, f"{nodes.origin} has the id {twice!r} twice; a node has one row")
    return ids


def places_among(wanted: pa.ChunkedArray, ids: pa.ChunkedArray) -> Ints:
    """-1 where an id is not there."""
    places: Ints = pc.index_in(wanted, ids, skip_nulls=True).fill_null(-1).to_numpy()
    return places


def read_graph(nodes: Table, id_column: str, edges: Table) -> Graph:
    ids = node_ids(nodes, id_column)
    if not all(map(edges.find, ENDS)):
        raise SiteError(Code.NO_EDGES, f"{edges.origin} needs the columns `source` and `target`")
    sources, targets = (places_among(end, ids) for end in read_ids(edges, *ENDS))
    if len(sources) and max(sources.max(), targets.max()) < 0:
        raise SiteError(
            Code.BAD_NODE_IDS, f"no edge of {edges.origin} has an end among the ids in {id_column!r}"
        )
    return Graph.of_edges(len(ids), sources, targets)
