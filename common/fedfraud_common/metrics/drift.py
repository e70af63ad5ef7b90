"""What the training data looked like, in rounded tenths, and how far other data has moved from that."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from fedfraud_common.arrays import Array, Ints
from fedfraud_common.limits import MIN_ROWS
from fedfraud_common.serialization import Record, require

_GROUPS = 10
_LEAST_SHARE = 0.005
"""Shares are kept to two decimals, so less than this cannot be told from nothing."""


class Shares(Record):
    """Runs of neighbouring bins, and the share of rows in each."""

    starts: tuple[int, ...] = Field(max_length=_GROUPS + 1)
    """The first bin of every run but the first."""
    shares: tuple[float, ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(len(self.shares) == len(self.starts) + 1, "a share is needed for each run of bins")
        require(
            list(self.starts) == sorted(set(self.starts)) and 0 <= min(self.shares) <= 1, "not shares of rows"
        )
        return self

    @classmethod
    def of_counts(cls, counts: Ints, *, first_apart: bool) -> Self:
        """With `first_apart`, bin 0 is a run of its own: it holds gaps, or unseen categories."""
        before, rows = counts.cumsum()[:-1], counts.sum()
        starts, last = [1] if first_apart else [], counts[0] if first_apart else 0
        for tenth in range(1, _GROUPS):
            cut = int(np.abs(before - rows * tenth / _GROUPS).argmin())
            if min(before[cut] - last, rows - before[cut]) >= MIN_ROWS:
                starts, last = [*starts, cut + 1], before[cut]
        shares = np.add.reduceat(counts, [0, *starts]) / rows
        return cls(starts=tuple(starts), shares=tuple(shares.round(2).tolist()))

    def stability_index(self, bins: Array) -> float:
        """The population stability index of rows with these bins: under 0.1 is stable, over 0.25 is not."""
        counts = np.bincount(np.searchsorted(self.starts, bins, side="right"), minlength=len(self.shares))
        then, now = (np.maximum(shares, _LEAST_SHARE) for shares in (self.shares, counts / len(bins)))
        return float((now - then) @ np.log(now / then))


class Profile(Record):
    features: tuple[Shares, ...]
    scores: Shares
    """Over the cells of the fine score grid."""
