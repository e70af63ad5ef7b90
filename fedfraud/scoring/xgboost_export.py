"""Boosted trees in XGBoost's JSON model format, with the calibration folded into the leaves.

XGBoost can neither hash text nor parse dates, so the attribute `fedfraud` says how to make each input.
"""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedfraud_common.arrays import Bools, Doubles
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.schema import Feature
from fedfraud_common.metrics.calibration import Calibration
from fedfraud_common.metrics.drift import Shares
from fedfraud_common.model import Model
from fedfraud_common.predictors.tree_nodes import Leaf, Node, Split, linked
from fedfraud_common.predictors.trees import Trees

Json = dict[str, Any]

_FORMAT_OF = [2, 0, 0]
_NO_PARENT = 2**31 - 1
_LARGEST = float(np.finfo(np.float32).max)
_NOT_IN_NAMES = str.maketrans("[]<", "()_")
_ROOT_COVER = 10**6
_LEAST_SHARE = 1e-3


@dataclass
class _Node:
    source: Node
    parent: int
    cover: float
    reaching: dict[int, Bools]
    """For each feature that an ancestor split on, the bins that come this way."""
    left: int = -1
    """The right child follows it."""
    feature: int = 0
    threshold: float = 0
    categories: list[int] = field(default_factory=list)
    gaps_left: bool = False
    value: float = 0
    gain: float = 0


def to_xgboost(model: Model) -> bytes:
    trees, features = model.predictor, model.encoder.features
    if model.job.needs_graph or not (isinstance(trees, Trees) and trees.leaves == "log-odds"):
        raise FedfraudError(f"XGBoost holds only a table's boosted trees, and this {model.job.model} is not")
    names = [feature.name.translate(_NOT_IN_NAMES) for feature in features]
    if len(set(names)) < len(names):
        raise FedfraudError(f"two inputs would be called {max(names, key=names.count)!r}; rename a column")
    line = model.calibration or Calibration()
    shares = list(map(_bin_shares, features, model.profile.features))
    forest = []
    for number, root in enumerate(trees.bounds[:-1].tolist()):
        nodes = _laid_out(linked(trees, root), features, shares)
        _weigh(nodes, line.slope, 0 if number else line.slope * trees.base + line.intercept)
        forest.append(_tree(number, nodes, len(features)))
    about = {
        "threshold": model.threshold,
        "zone": model.contract.zone,
        "inputs": {name: _input(feature, model) for name, feature in zip(names, features, strict=True)},
    }
    booster = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(forest))},
        "iteration_indptr": list(range(len(forest) + 1)),
        "tree_info": [0] * len(forest),
        "trees": forest,
    }
    learner = {
        "attributes": {"fedfraud": json.dumps(about)},
        "feature_names": names,
        "feature_types": ["c" if feature.view == "category" else "float" for feature in features],
        "gradient_booster": {"name": "gbtree", "model": booster},
        "learner_model_param": {
            "base_score": "5E-1",
            "boost_from_average": "0",
            "num_class": "0",
            "num_feature": str(len(features)),
            "num_target": "1",
        },
        "objective": {"name": "binary:logistic", "reg_loss_param": {"scale_pos_weight": "1"}},
    }
    return json.dumps({"learner": learner, "version": _FORMAT_OF}, ensure_ascii=False).encode()


def _input(feature: Feature, model: Model) -> Json:
    gaps = sorted(model.contract.gaps_of(feature.column))
    return {"column": feature.column, "view": feature.view, "buckets": feature.buckets, "gaps": gaps}


def _bin_shares(feature: Feature, profile: Shares) -> Doubles:
    """About what share of the training rows each bin held."""
    runs = np.searchsorted(profile.starts, np.arange(feature.width), side="right")
    shares: Doubles = np.maximum(profile.shares, _LEAST_SHARE)[runs] / np.bincount(runs)[runs]
    return shares


def _laid_out(root: Node, features: tuple[Feature, ...], shares: list[Doubles]) -> list[_Node]:
    """SHAP needs each node's cover. A model holds no counts, so this takes the features as independent."""
    nodes = [_Node(root, _NO_PARENT, _ROOT_COVER, {})]
    for place, node in enumerate(nodes):
        split = node.source
        if not isinstance(split, Split):
            continue
        feature, children = features[split.feature], [split.left, split.right]
        right = np.array([split.right_bins >> bit & 1 for bit in range(feature.width)], bool)
        if not right[-1]:  # In XGBoost the largest numbers go right, and so must some category.
            right, children = ~right, children[::-1]
        node.left, node.feature, node.gaps_left = len(nodes), split.feature, not right[0]
        if feature.view == "category":
            node.categories = np.flatnonzero(right).tolist()
        else:
            node.threshold = max(float(feature.bin_starts[right[1:].argmax()]), -_LARGEST)
        here = node.reaching.get(split.feature, np.ones(feature.width, bool))
        sides = [here & ~right, here & right]
        weights = np.array([shares[split.feature][side].sum() for side in sides]) + _LEAST_SHARE**2
        for child, side, share in zip(children, sides, (weights / weights.sum()).tolist(), strict=True):
            nodes.append(_Node(child, place, node.cover * share, node.reaching | {split.feature: side}))
    return nodes


def _weigh(nodes: list[_Node], slope: float, offset: float) -> None:
    """Give each node the mean of its leaves, and each split the variance that it explains."""
    for node in reversed(nodes):
        if isinstance(node.source, Leaf):
            node.threshold = node.value = float(slope * node.source.value + offset)
        else:
            children = nodes[node.left : node.left + 2]
            node.value = sum(child.cover * child.value for child in children) / node.cover
            node.gain = sum(child.cover * (child.value - node.value) ** 2 for child in children)


def _tree(number: int, nodes: list[_Node], features: int) -> Json:
    categorical = [place for place, node in enumerate(nodes) if node.categories]
    sizes = [len(nodes[place].categories) for place in categorical]
    return {
        "id": number,
        "tree_param": {
            "num_nodes": str(len(nodes)),
            "num_feature": str(features),
            "num_deleted": "0",
            "size_leaf_vector": "1",
        },
        "parents": [node.parent for node in nodes],
        "left_children": [node.left for node in nodes],
        "right_children": [node.left + 1 if node.left > 0 else -1 for node in nodes],
        "split_indices": [node.feature for node in nodes],
        "split_conditions": [float(node.threshold) for node in nodes],
        "split_type": [int(bool(node.categories)) for node in nodes],
        "default_left": [int(node.gaps_left) for node in nodes],
        "base_weights": [node.value for node in nodes],
        "loss_changes": [float(node.gain) for node in nodes],
        "sum_hessian": [float(node.cover) for node in nodes],
        "categories": [code for node in nodes for code in node.categories],
        "categories_nodes": categorical,
        "categories_segments": np.cumsum([0, *sizes])[:-1].tolist(),
        "categories_sizes": sizes,
    }
