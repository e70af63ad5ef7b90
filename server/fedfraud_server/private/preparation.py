"""A private job's row counts and features, from noisy counts on the public grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedfraud_common.arrays import Doubles, Ints
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features import quantile_grid
from fedfraud_common.features.schema import MAX_CODES, Feature, Input, Schema
from fedfraud_common.job import Job
from fedfraud_common.limits import MAX_ROWS, MIN_ROWS
from fedfraud_common.protocol.private_questions import LOG_ROWS_SCALE, CountCards, CountLabels, CountValues
from fedfraud_server.preparation.quantiles import Distribution, distributions, feature_of
from fedfraud_server.private.releases import Releases

FRAUDS_A_CARD = 4
"""A card's rows count for one part in this many, so that few cards' frauds are clipped."""

_CARDS_SHARE, _LABELS_SHARE = 0.01, 0.02
_VALUES_SHARES = (0.02, 0.15)
_NOISE_IN_UNITS = 1 / 400
"""Counts by value get the budget for a deviation of this share of all units, within `_VALUES_SHARES`."""
_LEVELS_OF_A_NUMBER = 2.5
"""About how many a number takes. It is refined only in cells that hold more than `_CROWDED` of the units."""
_CROWDED = 0.15
_QUANTILE_BINS = 24
_SCALED_EDGES = np.sinh(np.arange(-16, 17) / 4)
"""In spreads from the median. Frauds live in tails that hold too few rows to show through the noise."""
_CATEGORY_LEVEL = 4
_DEVIATIONS_TO_DESCEND, _DEVIATIONS_TO_CODE = 2.5, 3


@dataclass(frozen=True)
class Counts:
    """Noisy, of the training rows."""

    legitimate: int
    frauds: int
    units: float
    by_card: bool

    @property
    def rows(self) -> int:
        return self.legitimate + self.frauds


@dataclass(frozen=True)
class Features:
    schema: Schema
    bin_counts: tuple[Doubles, ...]
    """About how many units each bin of each feature holds."""


def count_rows(releases: Releases, job: Job) -> Counts:
    weights, cards = np.ones(2), None
    if job.entity:
        cards, log_rows = releases.ask(CountCards(share=_CARDS_SHARE)).total.ravel().clip(1)
        usual_rows = math.exp(min(log_rows / cards / LOG_ROWS_SCALE, 1 / LOG_ROWS_SCALE))
        weights = 1 / np.array([3 * usual_rows, FRAUDS_A_CARD])
    release = releases.ask(CountLabels(share=_LABELS_SHARE, weights=tuple(weights)))
    found = release.total.ravel()
    if found.sum() < 4 * release.deviation:
        raise FedfraudError(
            f"the sites hold too few {job.privacy_unit}s to show through the noise of ε = {job.epsilon:g}; "
            "raise `epsilon`, or train on more"
        )
    # A class that is lost in the noise is taken to be as large as the noise, which keeps the steps short.
    legitimate, frauds = (
        (found.clip(release.deviation) / weights).clip(MIN_ROWS, MAX_ROWS // 2).round().tolist()
    )
    return Counts(int(legitimate), int(frauds), cards or legitimate + frauds, by_card=bool(job.entity))


class _Counter:
    def __init__(self, releases: Releases, inputs: Sequence[Input], units: float) -> None:
        self._releases = releases
        levels = sum(_CATEGORY_LEVEL if each.view == "category" else _LEVELS_OF_A_NUMBER for each in inputs)
        wanted = (releases.deviation(1, math.sqrt(levels)) / (units * _NOISE_IN_UNITS)) ** 2
        self._share_of_one = float(np.clip(wanted, *_VALUES_SHARES)) / levels

    def __call__(
        self, inputs: tuple[Input, ...], starts: tuple[Ints, ...], level: int
    ) -> tuple[Doubles, float]:
        share = self._share_of_one * len(inputs)
        release = self._releases.ask(CountValues(share=share, level=level, inputs=inputs, starts=starts))
        return release.total.reshape(-1, quantile_grid.parts(level)), release.deviation


def describe_features(releases: Releases, inputs: Sequence[Input], counts: Counts) -> Features:
    count = _Counter(releases, inputs, counts.units)
    numbers = [each for each in inputs if each.view != "category"]
    found = _categories(count, [each for each in inputs if each.view == "category"], counts.units)
    for source, distribution in zip(
        numbers,
        distributions(count, numbers, lambda each: each.counts > _CROWDED * counts.units),
        strict=True,
    ):
        if len(distribution.counts) > 1 or (distribution.total and distribution.has_gaps):
            found[source] = _number(source, distribution, counts.units)
    if not found:
        raise FedfraudError(
            "no column's values show through the noise; raise `epsilon`, or add columns to the job's `ignore`"
        )
    features, bin_counts = zip(*(found[source] for source in inputs if source in found), strict=True)
    return Features(Schema(features=features), bin_counts)


def _number(source: Input, distribution: Distribution, units: float) -> tuple[Feature, Doubles]:
    feature = feature_of(source, distribution, _QUANTILE_BINS)
    if source.view == "number":
        edges = np.r_[feature.edges, feature.center + feature.scale * _SCALED_EDGES].clip(-1e38, 1e38)
        feature = feature.model_copy(update={"edges": tuple(np.unique(edges.astype(np.float32)).tolist())})
    # A cell's count is spread evenly up to the next cell, or for want of one over a spread.
    ends = np.r_[distribution.numbers, distribution.numbers[-1] + feature.scale]
    below = np.interp(feature.edges, ends, distribution.ranks)
    gaps = max(0, units - distribution.total) if feature.has_gaps else 0
    return feature, np.r_[gaps, np.diff(below, prepend=0, append=distribution.total)]


def _categories(count: _Counter, inputs: list[Input], units: float) -> dict[Input, tuple[Feature, Doubles]]:
    """Follow the prefixes of the categories' hashes that stand out of the noise."""
    opened = {source: np.zeros(1, np.int64) for source in inputs}
    found = {}
    for level in range(1, _CATEGORY_LEVEL + 1):
        if not (opened := {source: starts for source, starts in opened.items() if len(starts)}):
            break
        totals, deviation = count(tuple(opened), tuple(opened.values()), level)
        ends = np.cumsum([*map(len, opened.values())])
        for (source, starts), inside in zip(list(opened.items()), np.split(totals, ends[:-1]), strict=True):
            cells, heavy = quantile_grid.subcells(starts, level), inside > _DEVIATIONS_TO_DESCEND * deviation
            if level > 1:  # What stood out a level ago is most likely in the heaviest part.
                heavy |= (inside == inside.max(axis=1, keepdims=True)) & (inside > 2 * deviation)
            opened[source] = cells[heavy]
            is_coded = inside > _DEVIATIONS_TO_CODE * deviation
            is_coded &= (
                quantile_grid.category_keys(quantile_grid.key_buckets(cells).astype(np.uint32)) == cells
            )
            if level == _CATEGORY_LEVEL and is_coded.any():
                order = np.argsort(-inside[is_coded])[:MAX_CODES]
                buckets, coded = quantile_grid.key_buckets(cells[is_coded][order]), inside[is_coded][order]
                feature = Feature(**dict(source), buckets=tuple(buckets.tolist()))
                found[source] = feature, np.r_[max(0, units - coded.sum()), coded]
    return found
