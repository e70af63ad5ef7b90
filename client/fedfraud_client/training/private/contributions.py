"""The form in which rows' contributions reach the gate."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedfraud_common.arrays import Array, Floats, Ints


class Contributions(NamedTuple):
    """Each row adds its vector to each of its cells. Neither may depend on another unit's rows."""

    rows: Ints
    """Their places in the site's table, a card's together."""
    cells: NDArray[np.int32]
    """A column for each row. A negative cell is none."""
    values: Floats
    """A vector for each row."""


def contributions(rows: Ints, cells: Array, values: Array) -> Contributions:
    return Contributions(
        rows, np.ascontiguousarray(cells, np.int32), np.ascontiguousarray(values, np.float32)
    )
