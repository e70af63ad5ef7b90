"""The kernel that puts values into bins."""

import numpy as np

from fedfraud_common.arrays import Bytes, Floats
from fedfraud_common.kernels import kernel

EDGES_AT_ONCE = 8
ROWS_AT_ONCE = 2048


@kernel
def find_bins(values: Floats, edges: Floats, bins: Bytes, first: int) -> None:
    """A value's bin is the number of its feature's edges that it reaches; a gap reaches none.

    `edges` has a row for each feature, padded with NaN to a multiple of `EDGES_AT_ONCE`. Comparing with
    every edge is quicker than a binary search, as it runs on many values at once. The records go into
    `bins` from column `first` on.
    """
    reached = np.empty(min(values.shape[1], ROWS_AT_ONCE), np.int32)
    for feature in range(len(values)):
        for block in range(0, values.shape[1], ROWS_AT_ONCE):
            row, found = values[feature, block : block + ROWS_AT_ONCE], bins[feature, first + block :]
            reached[:] = 0
            for start in range(0, edges.shape[1], EDGES_AT_ONCE):
                some = edges[feature, start:]
                if np.isnan(some[0]):
                    break
                for place in range(len(row)):
                    count = reached[place]
                    for edge in range(EDGES_AT_ONCE):
                        count += row[place] >= some[edge]
                    reached[place] = count
            for place in range(len(row)):
                found[place] = reached[place]
