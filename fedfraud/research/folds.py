"""Testing on later days, as in "Reproducible Machine Learning for Credit Card Fraud Detection"."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
from pydantic import Field

from fedfraud_common.arrays import Array, Bools, Doubles, Hashes
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.schema import DAY
from fedfraud_common.features.signals import as_day
from fedfraud_common.serialization import Record


class _Lengths(Record):
    train_days: int = Field(7, ge=1)
    gap_days: int = Field(7, ge=0)
    """How long a label takes to be known."""
    test_days: int = Field(7, ge=1)


@dataclass(frozen=True)
class FoldRows:
    past: Bools
    """Before the first test day. Those outside the training days only feed history and signals."""
    later: Bools
    """On the test days."""
    blocked: Bools
    """Later rows of cards that were known to be compromised by then, which are scored and not measured."""


class Fold(_Lengths):
    start: date

    @property
    def job_settings(self) -> dict[str, object]:
        last = self.start + timedelta(self.train_days - 1)
        return {"train_from": str(self.start), "train_until": str(last), "label_delay": self.gap_days}

    def rows(self, times: Doubles, labels: Array, cards: Hashes | None) -> FoldRows:
        days = times // DAY - as_day(self.start)
        first_tested = self.train_days + self.gap_days
        later = (days >= first_tested) & (days < first_tested + self.test_days)
        if not later.any():
            raise FedfraudError(f"the fold that starts on {self.start} has no rows on its test days")
        blocked = np.zeros(len(days), bool)
        if cards is not None:
            frauds = (labels == 1) & (days >= 0) & (cards != 0)
            for day in np.unique(days[later]):
                known = cards[frauds & (days < day - self.gap_days)]
                blocked[days == day] = np.isin(cards[days == day], known)
        return FoldRows(days < first_tested, later, blocked)


class Folds(_Lengths):
    starts: tuple[date, ...] = Field(min_length=1)
    """The first training day of each."""

    def each(self) -> list[Fold]:
        return [Fold(start=start, **self.model_dump(exclude={"starts"})) for start in self.starts]
