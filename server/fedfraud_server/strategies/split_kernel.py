"""The kernel that finds each node's best split from its summed histograms.

The gain is that of "XGBoost: A Scalable Tree Boosting System", equation 7, with bounded leaf steps.
"""

from typing import NamedTuple

import numpy as np

from fedfraud_common.arrays import Bools, Bytes, Doubles, Ints
from fedfraud_common.kernels import kernel
from fedfraud_common.predictors.trees import LEAF, MASK_BYTES
from fedfraud_common.protocol.histograms import GRADIENT_BITS, WORDS

_LEAST_GAIN = 1e-6


class Rules(NamedTuple):
    l2: float
    max_step: float
    min_weight: float
    min_leaf: int
    count_bits: int
    hessian_bits: int


class Splits(NamedTuple):
    feature: Ints
    """LEAF where no split gains anything."""
    right_bins: Bytes
    steps: Doubles
    """The best leaf values of the node itself, of its left child and of its right."""
    rows: Ints
    """The real rows of the same three."""


@kernel
def _weight(packed: int, rules: Rules) -> float:
    return (packed >> rules.count_bits) / (1 << rules.hessian_bits)


@kernel
def _rows(packed: int, rules: Rules) -> int:
    return packed & ((1 << rules.count_bits) - 1)


@kernel
def _step_and_gain(gradient_word: int, packed: int, rules: Rules) -> tuple[float, float]:
    gradient, hessian = gradient_word / 2.0**GRADIENT_BITS, max(_weight(packed, rules) + rules.l2, 1e-9)
    step = min(max(-gradient / hessian, -rules.max_step), rules.max_step)
    return step, -step * (2 * gradient + hessian * step)


@kernel
def _line_up(bins: Ints, is_category: bool, gaps_last: bool, rules: Rules, order: Ints) -> int:
    """Put the bins that hold rows into the order in which they may be cut, and say how many they are."""
    count = 0
    for index in range(len(bins)):
        chosen = (index + 1) % len(bins) if gaps_last else index
        if bins[chosen, 1]:
            place = count
            while is_category and place and _is_before(bins[chosen], bins[order[place - 1]], rules):
                order[place] = order[place - 1]
                place -= 1
            order[place] = chosen
            count += 1
    return count


@kernel
def _is_before(one: Ints, other: Ints, rules: Rules) -> bool:
    one_weight, other_weight = _weight(one[1], rules) + rules.l2, _weight(other[1], rules) + rules.l2
    return bool(one[0] * other_weight < other[0] * one_weight)


@kernel
def _mark_right(
    bins: Ints, order: Ints, cut: int, is_category: bool, larger_is_right: bool, mask: Bytes
) -> None:
    """Categories and gaps that this node has not seen follow the larger child."""
    edge = 1 if order[cut] == 0 else order[cut] + 1
    if not is_category and order[cut + 1] != 0:
        edge = (edge + order[cut + 1] + 1) // 2 if order[cut] else edge  # Halfway across any empty bins.
    mask[:] = 0
    for index in range(8 * MASK_BYTES):
        right = index >= edge
        if is_category or index == 0:
            right = larger_is_right
            if index < len(bins) and bins[index, 1]:
                right = True
                for place in range(cut + 1):
                    right &= order[place] != index
        mask[index >> 3] |= right << (index & 7)


@kernel
def best_splits(words: Ints, starts: Ints, columns: Ints, is_category: Bools, rules: Rules) -> Splits:
    nodes, width = columns.shape
    splits = Splits(
        np.full(nodes, LEAF),
        np.zeros((nodes, MASK_BYTES), np.uint8),
        np.zeros((nodes, 3)),
        np.zeros((nodes, 3), np.int64),
    )
    order = np.empty(8 * MASK_BYTES, np.int64)
    for node in range(nodes):
        gradient = packed = 0
        for word in range(starts[node * width], starts[node * width + 1], WORDS):
            gradient, packed = gradient + words[word], packed + words[word + 1]
        splits.steps[node, 0], unsplit = _step_and_gain(gradient, packed, rules)
        splits.rows[node, 0] = _rows(packed, rules)
        best = unsplit + _LEAST_GAIN
        for place in range(width):
            feature, cell = columns[node, place], node * width + place
            bins = words[starts[cell] : starts[cell + 1]].reshape(-1, WORDS)
            for attempt in range(2 if bins[0, 1] and not is_category[feature] else 1):
                count = _line_up(bins, is_category[feature], attempt == 1, rules, order)
                left_gradient = left = 0
                best_cut = -1
                for cut in range(count - 1):
                    left_gradient, left = left_gradient + bins[order[cut], 0], left + bins[order[cut], 1]
                    right = packed - left
                    if min(_rows(left, rules), _rows(right, rules)) < rules.min_leaf:
                        continue
                    left_step, left_gain = _step_and_gain(left_gradient, left, rules)
                    right_step, right_gain = _step_and_gain(gradient - left_gradient, right, rules)
                    if left_gain + right_gain > best and _weight(min(left, right), rules) >= rules.min_weight:
                        best, best_cut = left_gain + right_gain, cut
                        splits.steps[node, 1], splits.steps[node, 2] = left_step, right_step
                        splits.rows[node, 1], splits.rows[node, 2] = _rows(left, rules), _rows(right, rules)
                if best_cut >= 0:
                    splits.feature[node] = feature
                    larger_is_right = splits.rows[node, 2] > splits.rows[node, 1]
                    _mark_right(
                        bins, order, best_cut, is_category[feature], larger_is_right, splits.right_bins[node]
                    )
    return splits
