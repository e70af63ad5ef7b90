"""What the training data looked like, in rounded shares, and how far other data has moved from that."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from fedfraud_common.arrays import Array, Ints
from fedfraud_common.limits import MIN_ROWS
from fedfraud_common.serialization import Record, require

_QUANTILES = (0.001, 0.01, *(tenth / 10 for tenth in range(1, 10)), 0.99, 0.999)
"""Tenths, as the stability index is defined on; and the tails, where fraud is."""
_HALF_A_PERCENT = 0.005


def rounded_share(share: float) -> float:
    """Whole percents, and one significant figure below that, so that a share is not a count."""
    return round(float(share), 2) if share >= 0.01 else float(f"{share:.0e}")


class Shares(Record):
    """Runs of neighbouring bins, and the share of rows in each."""

    starts: tuple[int, ...] = Field(max_length=len(_QUANTILES) + 1)
    """The first bin of every run but the first."""
    shares: tuple[float, ...]
    least: float = Field(_HALF_A_PERCENT, gt=0, le=1)
    """A share below this is kept as 0."""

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
        counts = counts.clip(0)
        before, rows = counts.cumsum()[:-1], max(counts.sum(), MIN_ROWS)
        starts, last = [1] if first_apart else [], counts[0] if first_apart else 0
        apart = last
        possible = np.flatnonzero(np.minimum(before - apart, rows - before) >= MIN_ROWS)
        for quantile in _QUANTILES if len(possible) else ():
            cut = int(possible[np.abs(before[possible] - apart - (rows - apart) * quantile).argmin()])
            if before[cut] - last >= MIN_ROWS:
                starts, last = [*starts, cut + 1], before[cut]
        runs = np.add.reduceat(counts, [0, *starts])
        return cls(
            starts=tuple(starts),
            shares=tuple(rounded_share(run / rows) if run >= MIN_ROWS else 0 for run in runs),
            least=rounded_share(MIN_ROWS / rows),
        )

    def count(self, bins: Array) -> Ints:
        """How many of the rows with these bins lie in each run."""
        counts = np.bincount(bins)
        runs = np.searchsorted(self.starts, np.arange(len(counts)), side="right")
        return np.bincount(runs, counts, len(self.shares)).astype(np.int64)

    def stability_index(self, bins: Array) -> float:
        """The population stability index of rows with these bins: under 0.1 is stable, over 0.25 is not."""
        then, now = (
            np.maximum(each, _HALF_A_PERCENT) for each in (self.shares, self.count(bins) / len(bins))
        )
        return float((now - then) @ np.log(now / then))


class Profile(Record):
    features: tuple[Shares, ...]
    scores: Shares
    """Over the cells of the fine score grid."""
    alert_rate: float | None = Field(None, ge=0, le=1)
    """On the rows that the threshold was fitted to. None for a model that fedfraud 0.1.0 trained."""
