"""The federation's distribution of each number, from noisy counts of cards on the public grid."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedfraud_common.arrays import Bools, Doubles, Floats, Ints
from fedfraud_common.features import quantile_grid
from fedfraud_common.features.schema import Feature, Input
from fedfraud_common.protocol.bins import DEVIATIONS_TO_BELIEVE
from fedfraud_common.protocol.questions import COUNT_NOISE, CountCells
from fedfraud_server.secagg.federation import Federation

_MARGIN = 1.5
"""A cell must hold this much more to be opened, and so must a bin, whose count is partly inferred."""
_CELLS_A_QUESTION = 2**20
_NORMAL_SPREADS = ((0.25, 1.349), (0.05, 3.290), (0.01, 4.653), (0.0, 1.0))
"""Tail shares, and how many standard deviations lie between such tails of a normal distribution."""


def least_count(noise: float) -> float:
    """The least noisy count that is taken for real. At the default noise it means about 10 cards or more."""
    return DEVIATIONS_TO_BELIEVE * noise


@dataclass(frozen=True)
class Distribution:
    """The cells that hold cards, in order: where each starts and about how many it holds."""

    starts: Ints
    counts: Doubles
    least: float = 0
    """The `least_count` of its noise."""
    has_gaps: bool = False

    @cached_property
    def total(self) -> float:
        return float(self.counts.sum())

    @cached_property
    def ranks(self) -> Doubles:
        """The count before each cell, and lastly the total."""
        return np.cumulative_sum(self.counts, include_initial=True)

    @cached_property
    def numbers(self) -> Floats:
        """The least number of each cell. The one just below zero starts at zero."""
        numbers = quantile_grid.key_numbers(self.starts)
        return numbers * (np.abs(numbers) >= np.finfo(np.float32).tiny) + np.float32(0)

    def share_below(self, value: float) -> float:
        return float(self.counts[self.numbers < value].sum() / self.total)

    def quantile(self, share: float) -> float:
        """The start of the cell at `share` of the total, kept clear of the noise at either end."""
        margin = min(self.least, self.total) / 2
        rank = np.clip(share * self.total, margin, self.total - margin)
        return float(self.numbers[np.searchsorted(self.ranks, rank, side="right") - 1])


Counter = Callable[[tuple[Input, ...], tuple[Ints, ...], int], tuple[Doubles, float]]
"""For inputs, their cells and the next level: a row of noisy counts for each cell, and their deviation."""


def card_counter(federation: Federation) -> Counter:
    def count(inputs: tuple[Input, ...], starts: tuple[Ints, ...], level: int) -> tuple[Doubles, float]:
        return federation.sum(CountCells(inputs=inputs, starts=starts, level=level))["cards"], COUNT_NOISE

    return count


def distributions(
    count: Counter, inputs: Sequence[Input], crowded: Callable[[Distribution], Bools]
) -> list[Distribution]:
    """Count in ever finer cells, inside those that are `crowded` and hold enough cards to be split."""
    found = [Distribution(np.zeros(1, np.int64), np.zeros(1)) for _ in inputs]
    opened = [each.starts for each in found]
    for level in range(1, len(quantile_grid.LEVELS)):
        for batch in batches(opened, quantile_grid.parts(level)):
            asked = tuple(opened[index] for index in batch)
            total, noise = count(tuple(inputs[index] for index in batch), asked, level)
            counts = np.split(total, np.cumsum([*map(len, asked)])[:-1])
            for index, starts, inside in zip(batch, asked, counts, strict=True):
                found[index], heavy = _refined(found[index], starts, level, inside, noise)
                opened[index] = found[index].starts[heavy & crowded(found[index])]
    return found


def batches(opened: Sequence[Ints], words_each: int) -> Iterator[list[int]]:
    """The places of the lists that are not empty, as many at a time as fit a question."""
    batch: list[int] = []
    size = 0
    for index, starts in enumerate(list(opened)):
        if batch and size + len(starts) * words_each > _CELLS_A_QUESTION:
            yield batch
            batch, size = [], 0
        if len(starts):
            batch.append(index)
            size += len(starts) * words_each
    if batch:
        yield batch


def _refined(
    before: Distribution, opened: Ints, level: int, noisy: Doubles, noise: float
) -> tuple[Distribution, Bools]:
    """With each opened cell replaced by its parts; and which cells are new, and heavy enough to open.

    Parts that stand out of the noise keep their counts. What else the cell held is shared among the rest.
    """
    least, places = least_count(noise), np.searchsorted(before.starts, opened)
    counts = np.where(noisy >= least, noisy, 0)
    hints = np.where(counts, 0, np.maximum(noisy - noise, 0))
    rest = before.counts[places] - counts.sum(axis=1)
    rest *= (rest >= least * np.sqrt(1 + np.count_nonzero(counts, axis=1))) | ~counts.any(axis=1)
    counts += hints * (rest / np.maximum(hints.sum(axis=1), 1e-9))[:, None]
    has_gaps = before.has_gaps
    if level == 1:
        has_gaps, counts[0, quantile_grid.GAPS] = bool(counts[0, quantile_grid.GAPS]), 0
    kept, used = np.delete(np.arange(len(before.starts)), places), counts > 0
    starts = np.concatenate([before.starts[kept], quantile_grid.subcells(opened, level)[used]])
    heavy = np.concatenate([np.zeros(len(kept), bool), noisy[used] >= _MARGIN * least])
    order = np.argsort(starts)
    all_counts = np.concatenate([before.counts[kept], counts[used]])
    return Distribution(starts[order], all_counts[order], least, has_gaps), heavy[order]


def _bin_positions(distribution: Distribution, bins: int) -> Doubles:
    """Where each cell starts, on a scale of bins.

    Half of the bins are spaced evenly in rank and half in the rank's logit, since fraud lives in the tails.
    """
    least = distribution.least
    total = max(distribution.total, 4 * least)
    ranks = distribution.ranks.clip(least / 2, total - least / 2)
    logits = np.log(ranks / (total - ranks)) / np.log(2 * total / least - 1)
    positions: Doubles = (ranks / total + (logits + 1) / 2) * bins / 2
    return positions


def _nearest(ordered: Doubles, wanted: Ints) -> Ints:
    """The first place of the value that lies nearest to each wanted one."""
    above = np.searchsorted(ordered, wanted)
    lower, upper = ordered[np.maximum(above - 1, 0)], ordered[np.minimum(above, len(ordered) - 1)]
    return np.searchsorted(ordered, np.where(wanted - lower <= upper - wanted, lower, upper))


def _edges(distribution: Distribution, bins: int) -> tuple[float, ...]:
    """Starts of cells, such that every bin holds a count that is believed."""
    candidates = np.arange(1, len(distribution.counts))
    if len(candidates) >= bins:
        candidates = np.unique(_nearest(_bin_positions(distribution, bins)[1:-1], np.arange(1, bins))) + 1
    chosen, ranks = [0], distribution.ranks.tolist()
    for cell in candidates.tolist():
        if min(ranks[cell] - ranks[chosen[-1]], ranks[-1] - ranks[cell]) >= _MARGIN * distribution.least:
            chosen.append(cell)
    return tuple(np.unique(distribution.numbers[chosen[1:]]).tolist())


def _spread(distribution: Distribution) -> float:
    quantile = distribution.quantile
    spreads = ((quantile(1 - tail) - quantile(tail)) / width for tail, width in _NORMAL_SPREADS)
    return next((spread for spread in spreads if spread > 0), 1.0)


def feature_of(source: Input, distribution: Distribution, bins: int) -> Feature:
    return Feature(
        **dict(source),
        edges=_edges(distribution, bins - 1),
        center=distribution.quantile(0.5),
        scale=_spread(distribution),
        has_gaps=distribution.has_gaps,
    )


def describe_numbers(federation: Federation, inputs: Sequence[Input], bins: int) -> dict[Input, Feature]:
    """A feature for each input that varies."""
    found = distributions(
        card_counter(federation), inputs, lambda each: np.diff(_bin_positions(each, bins - 1)) > 0.5
    )
    features = {
        source: feature_of(source, distribution, bins)
        for source, distribution in zip(inputs, found, strict=True)
        if distribution.total
    }
    return {source: feature for source, feature in features.items() if feature.edges or feature.has_gaps}
