"""Real numbers as the integers that a masked sum can carry."""

import numpy as np

from fedfraud_common.arrays import Array, Doubles, Ints
from fedfraud_common.errors import Code, SiteError

_ROOM = 2.0**62


def quantise(values: Array, bits: int, *, terms: int = 1) -> Ints:
    """Round to `bits` binary places, refusing values of which `terms` could overflow a sum."""
    scaled = np.multiply(values, 2.0**bits, dtype=np.float64)
    np.rint(scaled, out=scaled)
    largest = np.maximum(scaled.max(initial=0), -scaled.min(initial=0))
    if not largest * terms <= _ROOM:
        raise SiteError(
            Code.OUT_OF_RANGE,
            f"a value of {largest / 2.0**bits:g} does not fit a fixed-point sum; "
            f"the limit is {_ROOM / terms / 2.0**bits:g}",
        )
    integers: Ints = scaled.astype(np.int64)
    return integers


def restore(total: Ints, bits: int) -> Doubles:
    return total / 2.0**bits
