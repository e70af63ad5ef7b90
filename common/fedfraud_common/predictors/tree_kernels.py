"""The kernels that send binned rows down trees."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedfraud_common.arrays import Bytes, Doubles, Floats, Ints
from fedfraud_common.kernels import kernel

_BLOCK = 8192
"""Rows go down a tree this many at a time, so that their bins stay in the processor's cache."""

_FEW_ROWS = 8
_SWEEP_ROWS = 64
_NODES_WORTH_A_LEVEL = 24
_NODES_WORTH_A_SET = 6
"""A sweep of a split on a set of bins takes as long as this many on a run."""


class Routes(NamedTuple):
    """Checked trees, laid out for the kernels. A leaf leads to itself."""

    bounds: Ints
    depths: Ints
    sweepable: NDArray[np.bool_]
    feature: NDArray[np.uint32]
    left: NDArray[np.uint32]
    right_bins: NDArray[np.uint64]
    first_bin: Bytes
    bin_count: Bytes
    """The length of the run of bins that go right, or 0 if they are no run."""


@kernel
def plan_routes(bounds: Ints, feature: Ints, left: Ints, right_bins: NDArray[np.uint64]) -> Routes:
    """A split on a number sends one run of bins to the right, if the gaps' bin 0 is taken to follow 255."""
    nodes, trees = len(feature), len(bounds) - 1
    depth, depths, sweepable = np.zeros(nodes, np.int64), np.zeros(trees, np.int64), np.zeros(trees, np.bool_)
    features, lefts = np.zeros(nodes, np.uint32), np.zeros(nodes, np.uint32)
    masks = np.zeros_like(right_bins)
    first_bin, bin_count = np.zeros(nodes, np.uint8), np.zeros(nodes, np.uint8)
    for tree in range(trees):
        size, effort = bounds[tree + 1] - bounds[tree], 0
        for node in range(bounds[tree], bounds[tree + 1]):
            depths[tree] = max(depths[tree], depth[node])
            lefts[node] = node
            if feature[node] < 0:
                continue
            features[node], lefts[node] = feature[node], left[node]
            depth[left[node]] = depth[left[node] + 1] = depth[node] + 1
            runs, count, before = 0, 0, right_bins[node, 3] >> np.uint64(63)
            for word in range(4):
                masks[node, word] = right_bins[node, word]
            for bit in range(256 if size < 256 else 0):
                now = (right_bins[node, bit >> 6] >> np.uint64(bit & 63)) & np.uint64(1)
                count += 1 if now else 0
                if now and not before:
                    runs, first_bin[node] = runs + 1, bit
                before = now
            bin_count[node] = count if runs == 1 else 0
            effort += 1 if runs == 1 else _NODES_WORTH_A_SET
        sweepable[tree] = size < 256 and effort <= _NODES_WORTH_A_LEVEL * depths[tree]
    return Routes(bounds, depths, sweepable, features, lefts, masks, first_bin, bin_count)


@kernel
def next_node(routes: Routes, node: np.uint32, found: np.uint8) -> np.uint32:
    word = routes.right_bins[node, found >> np.uint8(6)]
    return np.uint32(routes.left[node] + ((word >> np.uint64(found & 63)) & np.uint64(1)))


@kernel
def _flag_bins(chosen: NDArray[np.uint64], column: Bytes) -> Bytes:
    """1 for each row whose bin is among the 256 bits of `chosen`."""
    table, flags = np.empty(256, np.uint8), np.empty(len(column), np.uint8)
    for bit in range(256):
        table[bit] = (chosen[bit >> 6] >> np.uint64(bit & 63)) & np.uint64(1)
    for row in range(len(column)):
        flags[row] = table[column[row]]
    return flags


@kernel
def _sweep(routes: Routes, tree: int, bins: Bytes, start: int, reached: Bytes) -> None:
    """Visit each node of a small tree once, and move on the rows that are there, many in one instruction.

    `reached` gets each row's leaf, counted from the root.
    """
    root = routes.bounds[tree]
    reached[:] = 0
    for node in range(root, routes.bounds[tree + 1]):
        if routes.left[node] == node:
            continue
        here, left = np.uint8(node - root), np.uint8(routes.left[node] - root)
        first, count = routes.first_bin[node], routes.bin_count[node]
        column = bins[routes.feature[node], start : start + len(reached)]
        if not count:
            column, first, count = _flag_bins(routes.right_bins[node], column), np.uint8(1), np.uint8(1)
        shift, end = np.uint8(first + 128), np.int8(count - 128)  # Processors compare signed bytes faster.
        for row in range(len(reached)):
            at, child = reached[row], np.uint8(left + np.uint8(np.int8(column[row] - shift) < end))
            reached[row] = max(at, np.uint8(child if at == here else np.uint8(0)))


@kernel
def _walk(routes: Routes, tree: int, bins: Bytes, start: int, leaves: NDArray[np.uint32]) -> None:
    leaves[:] = routes.bounds[tree]
    for _ in range(routes.depths[tree]):
        for row in range(len(leaves)):
            at = leaves[row]
            leaves[row] = next_node(routes, at, bins[routes.feature[at], np.uint64(start + row)])


@kernel
def find_leaves(routes: Routes, tree: int, bins: Bytes) -> NDArray[np.uint32]:
    leaves = np.empty(bins.shape[1], np.uint32)
    if routes.sweepable[tree]:
        reached = np.empty(len(leaves), np.uint8)
        _sweep(routes, tree, bins, 0, reached)
        for row in range(len(leaves)):
            leaves[row] = routes.bounds[tree] + reached[row]
    else:
        _walk(routes, tree, bins, 0, leaves)
    return leaves


@kernel
def add_leaf_values(routes: Routes, values: Floats, bins: Bytes, first: int, totals: Doubles) -> None:
    """Add every tree's leaf to `totals`, which stand for the rows from `first` on."""
    if len(totals) < _FEW_ROWS:  # Setting up a block for each tree would take longer than the walk.
        for row in range(len(totals)):
            for tree in range(len(routes.depths)):
                at = np.uint32(routes.bounds[tree])
                for _ in range(routes.depths[tree]):
                    at = next_node(routes, at, bins[routes.feature[at], first + row])
                totals[row] += values[at]
        return
    leaves, reached, own_values = np.empty(_BLOCK, np.uint32), np.empty(_BLOCK, np.uint8), np.empty(256)
    for start in range(0, len(totals), _BLOCK):
        block = totals[start : start + _BLOCK]
        for tree in range(len(routes.depths)):
            if routes.sweepable[tree] and len(block) >= _SWEEP_ROWS:
                _sweep(routes, tree, bins, first + start, reached[: len(block)])
                for node in range(routes.bounds[tree + 1] - routes.bounds[tree]):
                    own_values[node] = values[routes.bounds[tree] + node]
                for row in range(len(block)):
                    block[row] += own_values[reached[row]]
            else:
                _walk(routes, tree, bins, first + start, leaves[: len(block)])
                for row in range(len(block)):
                    block[row] += values[leaves[row]]
