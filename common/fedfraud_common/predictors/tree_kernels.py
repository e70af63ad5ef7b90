"""The kernels that send binned rows down trees. Scoring and histograms both use `find_leaves`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedfraud_common.arrays import Bytes, Doubles, Floats, Ints
from fedfraud_common.kernels import kernel

BLOCK = 4096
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
    to_left: Bytes
    """How many nodes further on the left child is, in a tree that is swept."""


@kernel
def plan_routes(bounds: Ints, feature: Ints, left: Ints, right_bins: NDArray[np.uint64]) -> Routes:
    """A split on a number sends one run of bins to the right, if the gaps' bin 0 is taken to follow 255."""
    nodes, trees = len(feature), len(bounds) - 1
    depth, depths, sweepable = np.zeros(nodes, np.int64), np.zeros(trees, np.int64), np.zeros(trees, np.bool_)
    features, lefts = np.zeros(nodes, np.uint32), np.zeros(nodes, np.uint32)
    masks = np.zeros_like(right_bins)
    first_bin, bin_count = np.zeros(nodes, np.uint8), np.zeros(nodes, np.uint8)
    to_left = np.zeros(nodes, np.uint8)
    for tree in range(trees):
        size, effort = bounds[tree + 1] - bounds[tree], 0
        for node in range(bounds[tree], bounds[tree + 1]):
            depths[tree] = max(depths[tree], depth[node])
            lefts[node] = node
            if feature[node] < 0:
                continue
            features[node], lefts[node], to_left[node] = feature[node], left[node], left[node] - node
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
    return Routes(bounds, depths, sweepable, features, lefts, masks, first_bin, bin_count, to_left)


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
def find_leaves(
    routes: Routes, tree: int, bins: Bytes, start: int, leaves: NDArray[np.uint32], near: Bytes
) -> None:
    """The leaf of each of `len(leaves)` rows from `start`. `near` is scratch space of that length."""
    root, rows = routes.bounds[tree], len(leaves)
    if routes.sweepable[tree] and rows >= _SWEEP_ROWS:
        # A small tree: visit each node once, and move on the rows that are there, many in one instruction.
        near[:] = 0
        for node in range(root, routes.bounds[tree + 1]):
            if routes.left[node] != node:
                here, to_left = np.uint8(node - root), routes.to_left[node]
                first, count = routes.first_bin[node], routes.bin_count[node]
                column = bins[routes.feature[node], start : start + rows]
                if not count:
                    column, first, count = (
                        _flag_bins(routes.right_bins[node], column),
                        np.uint8(1),
                        np.uint8(1),
                    )
                for row in range(rows):
                    step = np.uint8(to_left + np.uint8(np.uint8(column[row] - first) < count))
                    near[row] += step if near[row] == here else np.uint8(0)
        for row in range(rows):
            leaves[row] = root + near[row]
        return
    leaves[:] = root
    for _ in range(routes.depths[tree]):
        for row in range(rows):
            at = leaves[row]
            leaves[row] = next_node(routes, at, bins[routes.feature[at], np.uint64(start + row)])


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
    leaves, near = np.empty(BLOCK, np.uint32), np.empty(BLOCK, np.uint8)
    for start in range(0, len(totals), BLOCK):
        block = totals[start : start + BLOCK]
        found, scratch = leaves[: len(block)], near[: len(block)]
        for tree in range(len(routes.depths)):
            find_leaves(routes, tree, bins, first + start, found, scratch)
            for row in range(len(block)):
                block[row] += values[found[row]]
