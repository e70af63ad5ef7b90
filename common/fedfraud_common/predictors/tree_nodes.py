"""A tree as linked nodes, which are easier than arrays to graft, prune and print."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedfraud_common.arrays import Bools
from fedfraud_common.predictors.trees import LEAF, MASK_BYTES, Trees


@dataclass(frozen=True)
class Leaf:
    value: float


@dataclass(frozen=True)
class Split:
    feature: int
    right_bins: int
    """Bit b is set if bin b goes right."""
    left: "Node"
    right: "Node"


Node = Leaf | Split


def bit_set(members: Bools) -> int:
    return int.from_bytes(np.packbits(members, bitorder="little").tobytes(), "little")


def split_or_leaf(feature: int, right_bins: int, left: Node, right: Node) -> Node:
    """A split between two equal leaves decides nothing."""
    return left if isinstance(left, Leaf) and left == right else Split(feature, right_bins, left, right)


def right_bins_of(trees: Trees, node: int) -> int:
    return int.from_bytes(trees.right_bins[node].tobytes(), "little")


def linked(trees: Trees, node: int) -> Node:
    if trees.feature[node] == LEAF:
        return Leaf(float(trees.value[node]))
    left = int(trees.left[node])
    return Split(
        int(trees.feature[node]), right_bins_of(trees, node), linked(trees, left), linked(trees, left + 1)
    )


def flattened(roots: Sequence[Node], leaves: Literal["log-odds", "probabilities"] = "probabilities") -> Trees:
    nodes: list[Node] = []
    left: list[int] = []
    bounds = [0]
    for root in roots:
        nodes.append(root)
        while len(left) < len(nodes):
            node = nodes[len(left)]
            left.append(len(nodes) if isinstance(node, Split) else LEAF)
            nodes += [node.left, node.right] if isinstance(node, Split) else []
        bounds.append(len(nodes))
    masks = b"".join(
        (n.right_bins if isinstance(n, Split) else 0).to_bytes(MASK_BYTES, "little") for n in nodes
    )
    return Trees(
        leaves=leaves,
        bounds=np.array(bounds),
        feature=np.array([node.feature if isinstance(node, Split) else LEAF for node in nodes]),
        left=np.array(left),
        right_bins=np.frombuffer(bytearray(masks), np.uint8).reshape(-1, MASK_BYTES),
        value=np.array([node.value if isinstance(node, Leaf) else 0 for node in nodes], np.float32),
    )
