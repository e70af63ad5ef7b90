"""Random-looking keys that depend on a row's content and not on its place or its site."""

from collections.abc import Iterable

import numpy as np

from fedfraud_common.arrays import Array, Doubles, Hashes
from fedfraud_common.parallel import chunks

_GOLDEN = 0x9E3779B97F4A7C15
_ROWS_AT_ONCE = 2**15  # Small enough to stay in the processor's cache.


def mix(keys: Hashes, salt: int) -> Hashes:
    """The SplitMix64 finaliser. It spreads bits for sampling, and hides nothing."""
    keys = keys + np.uint64((salt + 1) * _GOLDEN % 2**64)
    for some in chunks(len(keys), _ROWS_AT_ONCE):
        piece = keys[some]
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            piece ^= piece >> np.uint64(shift)
            piece *= np.uint64(factor)
        piece ^= piece >> np.uint64(31)
    return keys


def content_keys(columns: Iterable[Array], rows: int, seed: int) -> Hashes:
    keys, columns = np.zeros(rows, np.uint64), list(columns)
    for some in chunks(rows, _ROWS_AT_ONCE):
        piece = keys[some]
        for column in columns:
            piece ^= _bits(column[some])
            piece *= np.uint64(_GOLDEN)
            piece ^= piece >> np.uint64(29)
    return mix(keys, seed)


def _bits(values: Array) -> Array:
    """With one pattern for zero, and one for gaps."""
    if values.dtype.kind == "f":
        values = values + values.dtype.type(0)
        values[np.isnan(values)] = np.inf
    return values.view(f"u{values.itemsize}")


def distinct_keys(keys: Hashes) -> Hashes:
    """Give the second, third, ... copy of a row a key of its own."""
    order = np.argsort(keys)
    ordered, places = keys[order], np.arange(len(keys))
    first = np.maximum.accumulate(np.where(np.r_[True, ordered[1:] != ordered[:-1]], places, 0))
    copies = np.empty(len(keys), np.uint64)
    copies[order] = places - first
    return mix(keys + copies, 0)


def uniform(keys: Hashes) -> Doubles:
    return (keys >> np.uint64(11)) / 2.0**53
