"""A 64-bit hash of each key's text, by which a site groups its rows. It hides nothing, and 0 is a gap."""

from collections.abc import Iterable
from itertools import accumulate

import numpy as np
import pyarrow as pa

from fedfraud_common.arrays import Bytes, Hashes, Ints
from fedfraud_common.kernels import kernel


def hash_keys(keys: pa.Array) -> Hashes:
    text = keys.fill_null("").cast(pa.large_binary())
    _, bounds, stored = text.buffers()
    ends = np.frombuffer(bounds, np.int64)[text.offset : text.offset + len(text) + 1]
    return _hashes(np.frombuffer(stored or b"", np.uint8), ends)


def hash_texts(keys: Iterable[str | None]) -> Hashes:
    """As `hash_keys`, for the few keys of a request."""
    texts = [(key or "").encode() for key in keys]
    return _hashes(np.frombuffer(b"".join(texts), np.uint8), np.array([0, *accumulate(map(len, texts))]))


@kernel
def _hashes(stored: Bytes, ends: Ints) -> Hashes:
    hashes = np.zeros(len(ends) - 1, np.uint64)
    for key in range(len(hashes)):
        state = np.uint64(ends[key + 1] - ends[key])
        for place in range(ends[key], ends[key + 1]):
            rotated = state << np.uint64(8) | state >> np.uint64(56)
            state = (rotated ^ stored[place]) * np.uint64(0xBF58476D1CE4E5B9)
            state ^= state >> np.uint64(31)
        hashes[key] = state
    return hashes
