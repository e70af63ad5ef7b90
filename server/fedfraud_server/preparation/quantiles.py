"""The federation's distribution of each input, from summed counts on the public grid."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from fedfraud_common.arrays import Bools, Doubles, Floats, Ints
from fedfraud_common.features import quantile_grid
from fedfraud_common.features.columns import CATEGORY_BITS
from fedfraud_common.features.schema import MAX_CODES, Feature, Input
from fedfraud_common.limits import MIN_ROWS
from fedfraud_common.protocol.questions import CountCells
from fedfraud_server.secagg.federation import Federation

_LEVELS = (0, 8, 12, 16, 20, 24, 28, 32)
_CELLS_A_QUESTION = 2**20
_NORMAL_SPREADS = ((0.25, 1.349), (0.05, 3.290), (0.01, 4.653), (0.0, 1.0))
"""Tail shares, and how many standard deviations lie between such tails of a normal distribution."""


@dataclass(frozen=True)
class Census:
    """The cells that hold rows, in order: where each starts and how many it holds."""

    starts: Ints
    counts: Ints

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    @property
    def ranks(self) -> Ints:
        """The rows before each cell, and lastly all of them."""
        return np.cumulative_sum(self.counts, include_initial=True)

    def share_below(self, value: float) -> float:
        return float(self.counts[quantile_grid.key_numbers(self.starts) < value].sum() / self.rows)

    def quantile(self, share: float) -> float:
        """The start of the cell at `share` of the rows, kept `MIN_ROWS` from either end."""
        rank = np.clip(share * self.rows, MIN_ROWS, self.rows - MIN_ROWS)
        return float(
            quantile_grid.key_numbers(self.starts)[np.searchsorted(self.ranks, rank, side="right") - 1]
        )

    def spaced(self, candidates: Iterable[int]) -> Floats:
        """The starts of those cells that leave `MIN_ROWS` rows between each other and to either end."""
        chosen, ranks = [0], self.ranks
        for cell in candidates:
            if ranks[cell] - ranks[chosen[-1]] >= MIN_ROWS and ranks[-1] - ranks[cell] >= MIN_ROWS:
                chosen.append(cell)
        return np.unique(quantile_grid.key_numbers(self.starts[chosen[1:]]))

    @cached_property
    def _steps(self) -> Floats:
        return self.spaced(range(len(self.counts)))

    def rounded_down(self, value: float) -> float:
        """To one of some fixed values, so that two results never differ by fewer than `MIN_ROWS` rows."""
        return float(
            self._steps[self._steps <= value].max(initial=quantile_grid.key_numbers(self.starts[:1])[0])
        )


def take_census(
    federation: Federation, inputs: Sequence[Input], crowded: Callable[[Census], Bools]
) -> list[Census]:
    """Count in ever finer cells: for numbers inside those that are `crowded`, for categories all not rare."""
    found = [Census(np.zeros(1, np.int64), np.zeros(1, np.int64)) for _ in inputs]
    fresh = [census.starts for census in found]
    for bits, finer in pairwise(_LEVELS):
        for batch in _batches(fresh, 1 << (finer - bits)):
            question = CountCells(
                inputs=tuple(inputs[index] for index in batch),
                starts=tuple(fresh[index] for index in batch),
                bits=bits,
                finer=finer,
            )
            total = federation.sum(question)["rows"]
            for index in batch:
                starts = quantile_grid.subcells(fresh[index], bits, finer).ravel()
                counts, total = np.split(total, [len(starts)])
                found[index] = census = _refined(found[index], fresh[index], starts, counts)
                if inputs[index].view == "category":
                    again = (census.counts >= MIN_ROWS) & (finer < CATEGORY_BITS)
                else:
                    again = (census.counts >= 2 * MIN_ROWS) & crowded(census)
                fresh[index] = np.intersect1d(census.starts[again], starts[counts > 0], assume_unique=True)
    return found


def _batches(fresh: Sequence[Ints], subcells: int) -> Iterator[list[int]]:
    batch: list[int] = []
    size = 0
    for index, starts in enumerate(list(fresh)):
        if batch and size + len(starts) * subcells > _CELLS_A_QUESTION:
            yield batch
            batch, size = [], 0
        if len(starts):
            batch.append(index)
            size += len(starts) * subcells
    if batch:
        yield batch


def _refined(census: Census, opened: Ints, starts: Ints, counts: Ints) -> Census:
    kept = ~np.isin(census.starts, opened, kind="sort")
    starts = np.r_[census.starts[kept], starts[counts > 0]]
    counts = np.r_[census.counts[kept], counts[counts > 0]]
    order = np.argsort(starts)
    return Census(starts[order], counts[order])


def _bin_positions(census: Census, bins: int) -> Doubles:
    """Where each cell starts, on a scale of bins.

    Half of the bins are spaced evenly in rank and half in the rank's logit, since fraud lives in the tails.
    """
    rows = max(census.rows, 4 * MIN_ROWS)
    ranks = census.ranks.clip(MIN_ROWS / 2, rows - MIN_ROWS / 2)
    logits = np.log(ranks / (rows - ranks)) / np.log(2 * rows / MIN_ROWS - 1)
    positions: Doubles = (ranks / rows + (logits + 1) / 2) * bins / 2
    return positions


def _edges(census: Census, bins: int) -> tuple[float, ...]:
    """Starts of cells, such that every bin holds at least `MIN_ROWS` rows."""
    candidates = np.arange(1, len(census.counts))
    if len(candidates) >= bins:
        positions = _bin_positions(census, bins)[1:-1]
        candidates = np.unique(np.abs(positions[:, None] - np.arange(1, bins)).argmin(axis=0)) + 1
    return tuple(census.spaced(candidates.tolist()).tolist())


def _spread(census: Census) -> float:
    spreads = ((census.quantile(1 - tail) - census.quantile(tail)) / width for tail, width in _NORMAL_SPREADS)
    return next((spread for spread in spreads if spread > 0), 1.0)


def describe_features(federation: Federation, inputs: Sequence[Input], rows: int, bins: int) -> list[Feature]:
    """A feature for each input that varies."""
    features = []
    censuses = take_census(federation, inputs, lambda census: np.diff(_bin_positions(census, bins - 1)) > 0.5)
    for source, census in zip(inputs, censuses, strict=True):
        feature = Feature(**dict(source))
        if source.view == "category":
            commonest = np.argsort(-census.counts, kind="stable")[:MAX_CODES]
            coded = commonest[census.counts[commonest] >= MIN_ROWS]
            feature = feature.model_copy(
                update={"buckets": tuple(quantile_grid.key_buckets(census.starts[coded]).tolist())}
            )
            varies = len(coded) > 0 and len(census.counts) > 1
        elif varies := census.rows >= 2 * MIN_ROWS:
            feature = Feature(
                **dict(source),
                edges=_edges(census, bins - 1),
                center=census.quantile(0.5),
                scale=_spread(census),
                has_gaps=rows - census.rows >= MIN_ROWS,
            )
            varies = bool(feature.edges) or feature.has_gaps
        if varies:
            features.append(feature)
    return features
