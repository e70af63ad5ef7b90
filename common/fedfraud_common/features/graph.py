"""An undirected graph over a table's rows. It never leaves the site that holds it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedfraud_common.arrays import Array, Hashes, Ints
from fedfraud_common.features import row_hashes

_REFINEMENTS = 3


@dataclass(frozen=True)
class Graph:
    """Node v's neighbours are `neighbours[starts[v] : starts[v + 1]]`, rising, each once, and never v."""

    starts: NDArray[np.int32]
    neighbours: NDArray[np.int32]
    outside_edges: int = 0
    """Edges that were dropped because an end is not among the nodes."""

    @classmethod
    def of_edges(cls, nodes: int, sources: Array, targets: Array) -> Self:
        """A negative end is outside. Direction, repeats and self-loops make no difference."""
        inside = (sources >= 0) & (targets >= 0)
        kept = inside & (sources != targets)
        one, other = sources[kept].astype(np.int64), targets[kept].astype(np.int64)
        pairs = np.concatenate([one << 32 | other, other << 32 | one])
        pairs.sort()
        pairs = pairs[np.diff(pairs, prepend=-1) != 0]
        starts = np.searchsorted(pairs, np.arange(nodes + 1) << 32)
        return cls(starts.astype(np.int32), pairs.astype(np.int32), int((~inside).sum()))

    @property
    def nodes(self) -> int:
        return len(self.starts) - 1

    @property
    def edges(self) -> int:
        return len(self.neighbours) // 2

    @property
    def degrees(self) -> NDArray[np.int32]:
        return np.diff(self.starts)

    def among(self, nodes: Ints) -> "Graph":
        """The graph on `nodes`, numbered in that order."""
        places = np.full(self.nodes, -1, np.int32)
        places[nodes] = np.arange(len(nodes))
        owners = np.repeat(np.arange(self.nodes, dtype=np.int32), self.degrees)
        once = owners < self.neighbours
        sources, targets = places[owners[once]], places[self.neighbours[once]]
        touching = (sources >= 0) | (targets >= 0)
        return Graph.of_edges(len(nodes), sources[touching], targets[touching])

    def canonical_order(self, keys: Hashes) -> Ints:
        """The nodes by their content and their neighbourhood's, whatever the order of the file.

        Floating-point sums depend on their order, and sampling turns a last bit into another neighbour.
        """
        return np.argsort(self.refined(keys))

    def refined(self, keys: Hashes) -> Hashes:
        """Each node's key, mixed with those of the nodes a few hops around it."""
        for step in range(_REFINEMENTS):
            running = np.concatenate([np.zeros(1, np.uint64), keys[self.neighbours].cumsum()])
            keys = row_hashes.mix(row_hashes.mix(keys, step) + np.diff(running[self.starts]), step)
        return keys
