"""Short names for the array types that cross module borders."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Doubles = NDArray[np.float64]
Floats = NDArray[np.float32]
Hashes = NDArray[np.uint64]
Ints = NDArray[np.int64]
Keys = NDArray[np.uint32]
Array = NDArray[Any]

Values = Sequence[Floats] | Floats
"""A vector for each feature, from `Schema.values`."""

Columns = Mapping[str, Array]
"""Parsed columns of equal length, by name. `columns.Kind` gives each one's type."""
