"""The last step to agreed features: counting the bins that the coordinator proposes, and merging thin ones.

Both sides merge by the same rule from the same vouched total. So a coordinator cannot make a bin, or the
difference between two cuts, stand for one row or one card.
"""

import math
from typing import Self

import numpy as np
from pydantic import model_validator

from fedfraud_common.arrays import Doubles, Ints
from fedfraud_common.features.schema import Feature, Schema
from fedfraud_common.protocol.layout import Layout, Scope, Segment, Sums
from fedfraud_common.protocol.questions import COUNT_NOISE, Question, meaning_of, require_distinct

DEVIATIONS_TO_BELIEVE = 4
_LEAST_COUNT = DEVIATIONS_TO_BELIEVE * COUNT_NOISE


class CountBins(Question, tag="count-bins"):
    """Training rows in each bin of each feature, whatever their class, and with `entity` also cards.

    Then for each feature, 1 if it all but gives the label at this site; and lastly 1 if the site has the
    rows to tell.
    """

    proposed: Schema

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct(self.proposed.features)
        return self

    def layout(self, scope: Scope) -> Layout:
        widths = self.proposed.widths
        counts = Segment("counts", (2 if scope.job.entity else 1, int(widths.sum())), noise=COUNT_NOISE)
        return Layout(counts, Segment("leaks", (len(widths) + 1,)), vouched=True)

    def meaning(self) -> bytes:
        return meaning_of(self.proposed)

    def firm_features(self, total: Sums) -> list[tuple[Feature, Doubles]]:
        """The features that still vary once thin bins are merged, each with its rows by bin."""
        firm = []
        by_feature = np.split(total["counts"], self.proposed.widths.cumsum()[:-1], axis=1)
        for proposed, counts in zip(self.proposed.features, by_feature, strict=True):
            merge = _firm_categories if proposed.view == "category" else _firm_bins
            changes, new_bins = merge(proposed, counts[-1])
            feature = Feature(**{key: getattr(proposed, key) for key in Feature.model_fields} | changes)
            if feature.edges or feature.buckets or feature.has_gaps:
                firm.append((feature, np.bincount(new_bins, counts[0], feature.width).astype(np.float64)))
        return firm


def _firm_categories(feature: Feature, cards: Doubles) -> tuple[dict[str, object], Ints]:
    kept = cards[1:] >= _LEAST_COUNT
    buckets = tuple(np.array(feature.buckets, np.int64)[kept].tolist())
    return {"buckets": buckets, "has_gaps": False}, np.append(0, kept.cumsum() * kept)


def _firm_bins(feature: Feature, cards: Doubles) -> tuple[dict[str, object], Ints]:
    """The noise of a run of bins grows with its length, and so does the count that it needs."""
    before, end = np.cumulative_sum(cards[1:], include_initial=True).tolist(), len(cards) - 1

    def is_firm(start: int, stop: int) -> bool:
        return bool(before[stop] - before[start] >= _LEAST_COUNT * math.sqrt(stop - start))

    starts = [0]
    for stop in range(1, end):
        if is_firm(starts[-1], stop) and is_firm(stop, end):
            starts.append(stop)
    changes: dict[str, object] = {
        "edges": tuple(feature.edges[start - 1] for start in starts[1:]),
        "has_gaps": bool(feature.has_gaps and min(cards[0], before[-1]) >= _LEAST_COUNT),
    }
    return changes, np.append(0, np.searchsorted(starts, np.arange(end), side="right"))
