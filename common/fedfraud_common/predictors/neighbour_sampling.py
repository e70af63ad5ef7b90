"""Top-p neighbour sampling, as the rows of a sparse matrix that takes each node's neighbours' mean.

Equations 4, 6 and 7 of the paper that `agnn_torch` cites.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedfraud_common.arrays import Floats
from fedfraud_common.kernels import kernel

Indexes = NDArray[np.int32]


class Sampled(NamedTuple):
    distances: Floats
    """Of each edge of the graph."""
    reach: Floats
    """The distance of the furthest neighbour that each node keeps. Ties at that distance are all kept."""
    counts: Floats
    """Neighbours kept."""
    similarity: Floats
    """The sum of 1 − distance over those."""


@kernel
def _smallest(values: Floats, rank: int) -> np.float32:
    """The value that sorting would put at `rank`. The partition has no branch to mispredict."""
    low, high = 0, len(values)
    while True:
        pivot, below = values[(low + high) // 2], low
        for place in range(low, high):
            value = values[place]
            values[place], values[below] = values[below], value
            below += value < pivot
        if rank < below:
            high = below
            continue
        low = below
        for place in range(below, high):
            value = values[place]
            values[place], values[low] = values[low], value
            low += not value > pivot
        if rank < low:
            return np.float32(pivot)


@kernel
def sample_neighbours(starts: Indexes, neighbours: Indexes, points: Floats, share: float) -> Sampled:
    nodes = len(points)
    distances = np.empty(len(neighbours), np.float32)
    reach, counts, similarity = np.zeros((3, nodes), np.float32)
    scratch = np.empty(np.diff(starts).max(), np.float32)
    for node in range(nodes):
        first, degree = starts[node], starts[node + 1] - starts[node]
        for place in range(degree):
            square, other = np.float32(0), np.uint32(neighbours[first + place])
            for axis in range(points.shape[1]):
                square += (points[node, axis] - points[other, axis]) ** 2
            distances[first + place] = scratch[place] = np.sqrt(square)
        if degree:
            reach[node] = _smallest(scratch[:degree], max(1, math.ceil(share * degree - 1e-9)) - 1)
            count = total = 0.0
            for distance in distances[first : first + degree]:
                count += distance <= reach[node]
                total += (distance <= reach[node]) * (1 - distance)
            counts[node], similarity[node] = count, total
    return Sampled(distances, reach, counts, similarity)


@kernel
def mean_matrix(
    starts: Indexes, neighbours: Indexes, sampled: Sampled, weights: Floats, transposed: bool
) -> tuple[Indexes, Indexes, Floats]:
    """CSR arrays. Distance is symmetric, so the transpose needs no sorting: only the other end's reach."""
    rows, columns = np.zeros(len(starts), np.int32), np.empty(len(neighbours) + 1, np.int32)
    entries, kept = np.empty(len(neighbours) + 1, np.float32), 0
    for node in range(len(starts) - 1):
        for edge in range(np.uint32(starts[node]), np.uint32(starts[node + 1])):
            chooser = np.uint32(neighbours[edge] if transposed else node)
            columns[kept], entries[kept] = neighbours[edge], weights[chooser]
            kept += sampled.distances[edge] <= sampled.reach[chooser]
        rows[node + 1] = kept
    return rows, columns[:kept], entries[:kept]
