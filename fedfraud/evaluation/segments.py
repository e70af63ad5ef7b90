"""A model's results for each value of a column: whom it serves worse, and whom it troubles more."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfraud_client.data.batches import as_text
from fedfraud_client.data.table import Table
from fedfraud_common.arrays import Array, Bools, Doubles, Ints
from fedfraud_common.features.columns import Kind
from fedfraud_common.metrics.curves import Curve, Metrics
from fedfraud_common.metrics.intervals import Interval, wilson
from fedfraud_common.serialization import Record

_MOST_SEGMENTS = 40
_BANDS = 5
_BLANK, _OTHERS = "(blank)", "(others)"


class Segment(Record):
    name: str
    rows: int
    alert_rate: float
    metrics: Metrics | None = None
    """Of its labelled rows, as are the figures below."""
    false_positive_rate: float | None = None
    false_positive_ratio: float | None = None
    """Its false-positive rate over that of all rows."""
    ratio_interval: Interval | None = None
    false_alerts_per_fraud: float | None = None
    """For each fraud that it catches."""


@dataclass(frozen=True)
class Segmenting:
    names: list[str]
    places: Ints
    """Each row's place in `names`."""

    @classmethod
    def by(cls, table: Table, column: str) -> Self:
        """The column's commonest values, or fifths of a number that has many."""
        column = table.require(column)
        cells = pa.chunked_array([as_text(batch.cells(column)) for batch in table.batches([column])])
        coded = pc.utf8_trim_whitespace(cells).fill_null("").combine_chunks().dictionary_encode()
        codes, names = coded.indices.to_numpy(), coded.dictionary
        if len(names) > _MOST_SEGMENTS and table.kind(column) is Kind.NUMBER:
            return cls._bands(table.read({column: Kind.NUMBER})[column])
        commonest = np.argsort(-np.bincount(codes), kind="stable")[:_MOST_SEGMENTS]
        places = np.full(len(names), len(commonest))
        places[commonest] = np.arange(len(commonest))
        return cls([*(name or _BLANK for name in names.take(commonest).to_pylist()), _OTHERS], places[codes])

    @classmethod
    def _bands(cls, numbers: Array) -> Self:
        known = numbers[~np.isnan(numbers)]
        cuts = np.unique(np.quantile(known, np.arange(1, _BANDS) / _BANDS, method="higher"))
        between = [f"{low:g} to under {high:g}" for low, high in pairwise(cuts)]
        names = [f"under {cuts[0]:g}", *between, f"{cuts[-1]:g} or more", _BLANK]
        return cls(
            names, np.where(np.isnan(numbers), len(names) - 1, np.searchsorted(cuts, numbers, "right"))
        )

    def measure(
        self, rows: Bools | Ints, scores: Doubles, alerts: Bools, labels: Array
    ) -> tuple[Segment, ...]:
        """The segments that have any of the table's `rows`, to which the other arguments belong."""
        places, overall = self.places[rows], _mean(alerts[labels == 0])
        members = ((self.names[place], places == place) for place in np.unique(places))
        return tuple(_segment(name, scores[own], alerts[own], labels[own], overall) for name, own in members)


def _segment(name: str, scores: Doubles, alerts: Bools, labels: Array, overall: float | None) -> Segment:
    known, false_alerts, caught = labels >= 0, alerts[labels == 0], alerts[labels == 1].sum()
    rate = _mean(false_alerts)
    interval = wilson(rate, len(false_alerts))
    return Segment(
        name=name,
        rows=len(scores),
        alert_rate=float(alerts.mean()),
        metrics=Curve.of_scores(scores[known], labels[known]).metrics(int(alerts[known].sum()))
        if known.any()
        else None,
        false_positive_rate=rate,
        false_positive_ratio=rate / overall if overall and rate is not None else None,
        ratio_interval=(interval[0] / overall, interval[1] / overall) if overall and interval else None,
        false_alerts_per_fraud=false_alerts.sum() / caught if caught else None,
    )


def _mean(alerts: Bools) -> float | None:
    return float(alerts.mean()) if len(alerts) else None
