"""Watching a model without labels: its scores, and how often each field is a gap or a value it never saw."""

import numpy as np

from fedfraud.scoring.serving.records import Parsed, Verdicts
from fedfraud.scoring.serving.switching import Loaded
from fedfraud_common.arrays import Doubles, Floats, Ints
from fedfraud_common.features.columns import Kind, category_bucket

SCORE_BOUNDS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9, 0.99)

_GAP = category_bucket(None)
_BATCHES_AT_ONCE = 512
_RECORDS_AT_ONCE = 4096
_RECENT_RECORDS = 10_000


def score_counts(scores: Doubles) -> Ints:
    """How many are at most each of `SCORE_BOUNDS` and above the one before; and lastly, above them all."""
    return np.bincount(np.searchsorted(SCORE_BOUNDS, scores), minlength=len(SCORE_BOUNDS) + 1)


class Monitor:
    """Counts for one model. It counts many batches at once, so that a payment pays little for it."""

    def __init__(self, loaded: Loaded) -> None:
        self.loaded = loaded
        model = loaded.scorer.model
        self.fields = list(loaded.scorer.fields)
        self._given = model.given_kinds
        self._categories = [field for field, kind in self._given.items() if kind is Kind.CATEGORY]
        self._rows = {feature.column: row for row, feature in enumerate(model.encoder.features)}
        self._waiting: list[tuple[Parsed, Verdicts]] = []
        self._waiting_records = 0
        self.records = 0
        self.scores = score_counts(np.empty(0))
        self.score_sum = 0.0
        self.totals = np.zeros((2, len(self.fields)), np.int64)
        """Gaps, and then unseen values."""
        self.rates = np.zeros(self.totals.shape)
        """The same as shares, in which about the last `_RECENT_RECORDS` weigh most."""

    def add(self, parsed: Parsed, verdicts: Verdicts) -> None:
        """It keeps only what `count` reads: freeing all columns of all batches would hold a payment up."""
        categories = {field: parsed.columns[field] for field in self._categories}
        self._waiting.append((Parsed((), categories, parsed.payments), verdicts))
        self._waiting_records += len(verdicts.scores)
        if len(self._waiting) >= _BATCHES_AT_ONCE or self._waiting_records >= _RECORDS_AT_ONCE:
            self.count()

    def count(self) -> None:
        batches, self._waiting, self._waiting_records = self._waiting, [], 0
        if not batches:
            return
        scores = np.concatenate([verdicts.scores for _, verdicts in batches])
        values = np.concatenate([verdicts.values for _, verdicts in batches], axis=1)
        parsed = [each for each, _ in batches]
        counts = np.array([self._faults(field, parsed, values) for field in self.fields]).T
        self.records += len(scores)
        self.scores += score_counts(scores)
        self.score_sum += float(scores.sum())
        self.totals += counts
        weight = min(1, len(scores) / min(self.records, _RECENT_RECORDS))
        self.rates += weight * (counts / len(scores) - self.rates)

    def _faults(self, field: str, parsed: list[Parsed], values: Floats) -> tuple[int, int]:
        """A field's gaps, and its categories that have no code."""
        if field in self._categories:
            gaps = np.concatenate([each.columns[field] for each in parsed]) == _GAP
            return gaps.sum(), ((values[self._rows[field]] == 0) & ~gaps).sum()
        if field in self._given:
            return int(np.count_nonzero(np.isnan(values[self._rows[field]]))), 0
        reader = self.loaded.scorer.payment_reader
        payments = [each.payments for each in parsed if each.payments]
        return (reader.count_gaps(field, payments) if reader else 0), 0
