"""The kernels that draw a node's candidates, sum them, and split its rows. All sums are exact.

A candidate is one whole number: the place of its feature among the node's columns, its cut, whether gaps
go right, and whether its sides are swapped. Cut 0 is an empty candidate.
"""

from typing import NamedTuple

import numpy as np

from fedfraud_client.training.trainers.gradient_sampling import COPY_BITS, Sample
from fedfraud_common.arrays import Array, Bytes, Floats, Ints, Keys
from fedfraud_common.kernels import kernel
from fedfraud_common.predictors.trees import LEAF

NODE = np.dtype(
    [(name, np.int64) for name in ("tree", "depth", "start", "stop", "parent", "kept", "feature", "left")]
)
"""A node's rows are `members[start:stop]`. `kept` is its histogram's number among the kept ones, or -1."""

_SWAPPED, _GAPS_RIGHT, _CUT_SHIFT, _PLACE_SHIFT = 1, 2, 2, 11
_ROWS_WORTH_KEEPING = 128


class Features(NamedTuple):
    """For each feature. The first three are those of `candidates.Plan`."""

    first_cuts: Ints
    spans: Ints
    cuts: Ints
    widths: Ints
    median_bins: Ints
    """Where gaps belong if they were too rare to learn from. 0 if they were not, and -1 for a category."""
    orders: Ints
    """Which of a tree's orders of bins it is cut in. Order 0 is the natural one."""


class Batch(NamedTuple):
    """Some open nodes, and for each of them its columns and its shuffled candidates."""

    nodes: Ints
    columns: Ints
    candidates: Array


@kernel
def _below(luck: np.uint32, count: int) -> int:
    return np.int64((np.uint64(luck) * np.uint64(count)) >> np.uint64(32))  # type: ignore[return-value]


@kernel
def draw_columns(luck: Keys, features: int) -> Ints:
    """A row of different features for each row of `luck`, by the first steps of a Fisher-Yates shuffle."""
    deck, columns = np.arange(features), np.empty(luck.shape, np.int64)
    for node in range(len(luck)):
        for place in range(luck.shape[1]):
            other = place + _below(luck[node, place], features - place)
            deck[place], deck[other] = deck[other], deck[place]
            columns[node, place] = deck[place]
    return columns


@kernel
def draw_candidates(luck: Keys, columns: Ints, features: Features) -> Array:
    """Evenly spaced cuts from a random offset, shuffled. `luck` has a word for each slot and each column."""
    slots = luck.shape[1] - columns.shape[1]
    candidates = np.zeros((len(columns), slots), np.int32)
    for node in range(len(columns)):
        drawn, filled = candidates[node], 0
        for place, feature in enumerate(columns[node]):
            span, cuts, median = (
                features.spans[feature],
                features.cuts[feature],
                features.median_bins[feature],
            )
            offset = _below(luck[node, slots + place], span)
            for step in range(cuts):
                cut = features.first_cuts[feature] + np.uint32(offset + step * span) // np.uint32(cuts)
                gaps_right = cut > 1 and (cut <= median if median else luck[node, filled] & _GAPS_RIGHT > 0)
                drawn[filled] = place << _PLACE_SHIFT | cut << _CUT_SHIFT | gaps_right * _GAPS_RIGHT
                filled += 1
        for slot in range(slots):
            other = _below(luck[node, slot], slot + 1)
            drawn[slot], drawn[other] = drawn[other], drawn[slot] | (luck[node, slot] & _SWAPPED)
    return candidates


@kernel
def _size(node: Array) -> int:
    return int(node["stop"] - node["start"])


@kernel
def _fill_histogram(sample: Sample, members: Keys, columns: Ints, starts: Ints, histogram: Ints) -> None:
    histogram.reshape(-1)[: 3 * starts[-1]] = 0
    for member in members:
        row, copies = np.uint64(member >> COPY_BITS), np.int64(member & (2**COPY_BITS - 1))
        gradient, hessian = copies * sample.terms[row, 0], copies * sample.terms[row, 1]
        real, bins = sample.terms[row, 2], sample.bins[row]
        for place in range(len(columns)):
            cell = np.uint64(starts[place] + bins[np.uint64(columns[place])])
            histogram[cell, 0] += gradient
            histogram[cell, 1] += hessian
            histogram[cell, 2] += real


@kernel
def number_histograms(batch: Ints, nodes: Array, deepest: int, first: int) -> int:
    """Number, from `first` on, the nodes whose histograms their children can use. Return how many."""
    count = 0
    for number in batch:
        node = nodes[number]
        if node.depth < deepest and _size(node) >= _ROWS_WORTH_KEEPING:
            node.kept, count = first + count, count + 1
    return count


@kernel
def sum_candidates(
    batch: Batch,
    first: int,
    last: int,
    nodes: Array,
    members: Keys,
    sample: Sample,
    features: Features,
    orders: Bytes,
    parents: Ints,
    histograms: Ints,
    first_kept: int,
    count_word: tuple[int, int, int],
    sums: Ints,
    counts: Ints,
) -> None:
    """Fill in the `sums` and `counts`, which start at 0, of the batch's nodes from `first` to `last`.

    Histograms never leave here. Those to keep go into `histograms`, which start at number `first_kept`.
    `parents` are the ones before: a larger child's is its parent's less its sibling's.
    `count_word` is the cap on a row count, and the factors of the two sides' counts.
    """
    starts, cap = np.zeros(batch.columns.shape[1] + 1, np.int64), count_word[0]
    spare = np.empty((3, *histograms.shape[1:]), np.int64)
    scratch, before, smaller = spare[0], spare[1], spare[2]
    divided = smaller_child = -1  # The parent whose smaller child's histogram is in `smaller`.
    for index in range(first, last):
        number, columns = batch.nodes[index], batch.columns[index]
        node = nodes[number]
        if not _size(node):
            continue
        for place in range(len(columns)):
            starts[place + 1] = starts[place] + features.widths[columns[place]]
        histogram = histograms[node.kept - first_kept] if node.kept >= 0 else scratch
        kept = nodes[node.parent].kept - first_kept + len(parents) if node.depth else -1
        if 0 <= kept < len(parents):
            if divided != node.parent:
                divided, left = node.parent, nodes[node.parent].left
                smaller_child = left + (_size(nodes[left + 1]) < _size(nodes[left]))
                child = nodes[smaller_child]
                _fill_histogram(sample, members[child.start : child.stop], columns, starts, smaller)
            words, whole, part = histogram.reshape(-1), parents[kept].reshape(-1), smaller.reshape(-1)
            for word in range(3 * starts[-1]):
                words[word] = part[word] if number == smaller_child else whole[word] - part[word]
        else:
            _fill_histogram(sample, members[node.start : node.stop], columns, starts, histogram)

        gradient = hessian = rows = 0
        for place in range(len(columns)):
            order, start = orders[node.tree, features.orders[columns[place]]], starts[place]
            gradient = hessian = rows = 0
            for rank in range(starts[place + 1] - start):
                at, cell = np.uint64(start + rank), np.uint64(start + order[np.uint64(rank)])
                before[at, 0], before[at, 1], before[at, 2] = gradient, hessian, rows
                gradient, hessian = gradient + histogram[cell, 0], hessian + histogram[cell, 1]
                rows += histogram[cell, 2]
        sums[0, index, -1], sums[1, index, -1] = gradient, hessian
        for slot, candidate in enumerate(batch.candidates[index]):
            gaps = np.uint64(starts[np.uint64(candidate >> _PLACE_SHIFT)])
            at, moved = gaps + np.uint64(candidate >> _CUT_SHIFT & 511), candidate >> 1 & 1
            swapped = candidate & _SWAPPED
            sign = 1 - 2 * swapped
            sums[0, index, slot] = swapped * gradient + sign * (before[at, 0] - moved * histogram[gaps, 0])
            sums[1, index, slot] = swapped * hessian + sign * (before[at, 1] - moved * histogram[gaps, 1])
            side = swapped * rows + sign * (before[at, 2] - moved * histogram[gaps, 2])
            counts[index, slot] = min(side, cap) * count_word[1] + min(rows - side, cap) * count_word[2]


@kernel
def _partition(members: Keys, bins: Bytes, feature: int, goes_right: Bytes, spare: Keys) -> int:
    """Move the rows that go left to the front, both sides keeping their order. Say how many they are."""
    lefts = rights = 0
    for member in members:
        right = goes_right[bins[np.uint64(member >> COPY_BITS), np.uint64(feature)]]
        members[np.uint64(lefts)] = spare[np.uint64(rights)] = member
        lefts, rights = lefts + 1 - right, rights + right
    for place in range(rights):
        members[lefts + place] = spare[place]
    return lefts


@kernel
def apply_verdicts(
    batch: Batch,
    places: Ints,
    leaf_values: Floats,
    grows: Bytes,
    made: int,
    nodes: Array,
    right_bins: Bytes,
    values: Floats,
    members: Keys,
    bins: Bytes,
    features: Features,
    orders: Bytes,
) -> Ints:
    """Make the chosen splits' children from node `made` on. Return the open ones."""
    opened, count = np.empty(2 * len(places), np.int64), 0
    spare, goes_right = np.empty(len(bins) + 1, np.uint32), np.empty(256, np.uint8)
    for index, number in enumerate(batch.nodes):
        node = nodes[number]
        if places[index] < 0:
            values[number] = leaf_values[index, 0]
            continue
        candidate = batch.candidates[index, places[index]]
        feature, cut = batch.columns[index, candidate >> _PLACE_SHIFT], candidate >> _CUT_SHIFT & 511
        order = orders[node.tree, features.orders[feature]]
        goes_right[:] = 1
        for rank in range(cut):
            goes_right[order[rank]] = 0
        goes_right[0] |= candidate >> 1 & 1
        for bit in range(256):
            right_bins[number, bit >> 3] |= goes_right[bit] << (bit & 7)
        middle = node.start
        if grows[index, 0] or grows[index, 1]:
            middle += _partition(members[node.start : node.stop], bins, feature, goes_right, spare)
        node.feature, node.left, values[number] = feature, made, 0
        for side in range(2):  # In the order in which the coordinator knows them.
            right = side ^ (candidate & _SWAPPED)
            child = nodes[made + right]
            child.tree, child.depth, child.parent, child.kept = node.tree, node.depth + 1, number, -1
            child.start, child.stop = (middle, node.stop) if right else (node.start, middle)
            child.feature, child.left, values[made + right] = LEAF, LEAF, leaf_values[index, side]
            if grows[index, side]:
                opened[count] = made + right
                count += 1
        made += 2
    return opened[:count]
