"""One card's payments as the store holds them: entries of a fixed size, in order of time."""

import struct
from bisect import bisect_left

import numpy as np

from fedfraud_common.arrays import Array

LAST_SECOND = 2**32 - 1
_SECOND = struct.Struct("<I")
_MOMENT, _TAG = slice(0, 8), slice(8, 16)


class Timelines:
    """An entry is a second, an amount, a tag that stands for the payment's id, and its keys' hashes."""

    def __init__(self, keys: int) -> None:
        self.dtype = np.dtype(
            [("second", "<u4"), ("amount", "<f4"), ("tag", "<u8"), ("keys", "<u4", (keys,))]
        )
        self._size = self.dtype.itemsize

    def array(self, timeline: bytes) -> Array:
        return np.frombuffer(timeline, self.dtype)

    def entries(self, timeline: bytes) -> list[bytes]:
        return [timeline[start : start + self._size] for start in range(0, len(timeline), self._size)]

    def with_entry(self, timeline: bytes, entry: bytes) -> bytes:
        """It takes the place of any entry with its tag."""
        if (twin := self.row_of(timeline, entry)) >= 0:
            timeline = timeline[: twin * self._size] + timeline[(twin + 1) * self._size :]
        if not timeline or _second(timeline, len(timeline) - self._size) <= _second(entry):
            return timeline + entry
        start = self._offset(timeline, _second(entry) + 1)
        return timeline[:start] + entry + timeline[start:]

    def row_of(self, timeline: bytes, entry: bytes) -> int:
        """Of the entry with this one's tag, or -1. Tags are random enough to match nowhere else."""
        return timeline.rfind(entry[_TAG]) // self._size

    def since(self, timeline: bytes, second: float) -> bytes:
        if not timeline or _second(timeline) >= second:
            return timeline
        return timeline[self._offset(timeline, second) :]

    def merged(self, stored: bytes, exported: bytes) -> bytes:
        """Both's payments. An export may lack ids, so one with a stored second and amount is known too."""
        if not stored or exported in stored:
            return stored or exported
        entries = self.entries(stored)
        tags, moments = {entry[_TAG] for entry in entries}, {entry[_MOMENT] for entry in entries}
        entries += [e for e in self.entries(exported) if e[_TAG] not in tags and e[_MOMENT] not in moments]
        return b"".join(sorted(entries, key=_second))

    def _offset(self, timeline: bytes, second: float) -> int:
        """Where the first entry from this second on starts."""
        starts = range(0, len(timeline), self._size)
        return self._size * bisect_left(starts, second, key=lambda start: _second(timeline, start))


def _second(timeline: bytes, start: int = 0) -> int:
    second: int = _SECOND.unpack_from(timeline, start)[0]
    return second
