"""Columns that describe each node's neighbourhood, from which `graph-boost` learns. No label enters them."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from fedfraud_common import parallel
from fedfraud_common.arrays import Array, Columns, Floats
from fedfraud_common.features.graph import Graph
from fedfraud_common.features.schema import DEGREE, Input
from fedfraud_common.kernels import kernel


@kernel
def _summarise(starts: NDArray[np.int32], neighbours: NDArray[np.int32], values: Floats) -> Floats:
    """The mean, least and greatest of each node's neighbours' values; NaN if none has one."""
    summary = np.full((3, len(values)), np.nan, np.float32)
    for node in range(len(values)):
        total, count, least, greatest = 0.0, 0, np.float32(np.inf), np.float32(-np.inf)
        for neighbour in neighbours[starts[node] : starts[node + 1]]:
            value = values[neighbour]
            if not np.isnan(value):
                total, count = total + value, count + 1
                least, greatest = min(least, value), max(greatest, value)
        if count:
            summary[0, node], summary[1, node], summary[2, node] = total / count, least, greatest
    return summary


@kernel
def _share_alike(starts: NDArray[np.int32], neighbours: NDArray[np.int32], values: Array) -> Floats:
    shares = np.empty(len(values), np.float32)
    for node in range(len(values)):
        alike = 0.0
        for neighbour in neighbours[starts[node] : starts[node + 1]]:
            alike += values[neighbour] == values[node]
        shares[node] = alike / (starts[node + 1] - starts[node])
    return shares


def neighbourhood_columns(inputs: Iterable[Input], columns: Columns, graph: Graph) -> dict[str, Floats]:
    """A column, under its input's name, for each of the inputs that looks at the graph."""
    wanted: dict[str, list[Input]] = {}
    for source in inputs:
        if source.around:
            wanted.setdefault(source.column, []).append(source)

    def derive(column: str) -> dict[str, Floats]:
        own = graph.degrees.astype(np.float32) if column == DEGREE else columns[column]
        if own.dtype != np.float32:
            return {
                source.name: _share_alike(graph.starts, graph.neighbours, own) for source in wanted[column]
            }
        damped = np.arcsinh(own)  # Or one huge neighbour would be the whole mean.
        mean, least, greatest = _summarise(graph.starts, graph.neighbours, damped)
        further = _summarise(graph.starts, graph.neighbours, mean)[0]
        gap = damped - mean
        found = {"own": own, "mean": mean, "min": least, "max": greatest, "2-hop mean": further, "gap": gap}
        return {source.name: found[str(source.around)].copy() for source in wanted[column]}

    return {name: column for derived in parallel.each(derive, wanted) for name, column in derived.items()}
