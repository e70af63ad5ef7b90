"""Real numbers as the integers that a masked sum can carry."""

import numpy as np

from fedfraud_common.arrays import Array, Ints

_ROOM = 2.0**62


def quantise(values: Array, bits: int, *, terms: int = 1) -> Ints:
    """Round to `bits` binary places, clipped so that `terms` of them cannot overflow a sum.

    A site never refuses on a value: the refusal would tell the coordinator of that value, and of its site.
    """
    scaled = np.nan_to_num(np.multiply(values, 2.0**bits, dtype=np.float64))
    integers: Ints = np.rint(scaled.clip(-_ROOM / terms, _ROOM / terms)).astype(np.int64)
    return integers
