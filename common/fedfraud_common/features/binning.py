"""The kernel that puts values into bins."""

import numpy as np

from fedfraud_common.arrays import Bytes, Floats
from fedfraud_common.kernels import kernel


@kernel
def find_bins(values: Floats, edges: Floats, bins: Bytes, first: int) -> None:
    """A value's bin is the number of its feature's edges that it reaches; a gap reaches none.

    `edges` has a row for each feature, padded with NaN. Comparing with every edge is quicker than a
    binary search, as it runs on many values at once. The records go into `bins` from column `first` on.
    """
    reached = np.empty(values.shape[1], np.int32)
    for feature in range(len(values)):
        row = values[feature]
        reached[:] = 0
        for edge in edges[feature]:
            if np.isnan(edge):
                break
            for place in range(len(row)):
                reached[place] += row[place] >= edge
        found = bins[feature, first:]
        for place in range(len(row)):
            found[place] = reached[place]
