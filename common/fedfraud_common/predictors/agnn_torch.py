"""The augmented GNN's forward pass, as a function of its parameters.

Equations are those of "Mining Mobile Network Fraudsters with Augmented Graph Neural Networks".
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.nn import SimpleConv

from fedfraud_common.arrays import Floats
from fedfraud_common.features.graph import Graph
from fedfraud_common.predictors.agnn import Agnn
from fedfraud_common.predictors.neighbour_sampling import Sampled, mean_matrix, sample_neighbours
from fedfraud_common.predictors.torch_runtime import DEVICE, layers_of, one_thread

warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks)", UserWarning)


class _OrderedSum(SimpleConv):  # type: ignore[misc]
    """Adds each node's messages in a fixed order, which a sparse product on CUDA does not."""

    def message_and_aggregate(self, adj_t: Tensor, x: tuple[Tensor, Tensor]) -> Tensor:
        return functional.embedding_bag(
            adj_t.col_indices(),
            x[0],
            adj_t.crow_indices(),
            mode="sum",
            per_sample_weights=adj_t.values(),
            include_last_offset=True,
        )


_ADD_MESSAGES = _OrderedSum()


@dataclass(frozen=True)
class LayerOutput:
    logits: Tensor
    """The weak classifier's (equation 15)."""
    transform_logits: Tensor | None
    """The label predictor's, from which similarity is measured (equation 5)."""
    sampled: Sampled | None


class _NeighbourSum(torch.autograd.Function):
    """Message passing whose backward pass is handed its transposed matrix, instead of sorting edges."""

    @staticmethod
    def forward(context: Any, features: Tensor, matrix: Callable[[bool], Tensor]) -> Tensor:
        context.matrix = matrix
        total: Tensor = _ADD_MESSAGES(features.detach(), matrix(False))
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _ADD_MESSAGES(gradient.contiguous(), context.matrix(True)), None


def _aggregate(features: Tensor, graph: Graph, sampled: Sampled, with_own: bool) -> Tensor:
    """The mean over the sampled neighbours, and over the node itself if `with_own` (equation 14)."""
    weights = np.reciprocal(np.maximum(sampled.counts + with_own, 1), dtype=np.float32)

    def matrix(transposed: bool) -> Tensor:
        arrays = mean_matrix(graph.starts, graph.neighbours, sampled, weights, transposed)
        rows, columns, entries = (torch.from_numpy(array).to(DEVICE) for array in arrays)
        return torch.sparse_csr_tensor(rows, columns, entries, (graph.nodes,) * 2, check_invariants=False)

    mean: Tensor = _NeighbourSum.apply(features, matrix)  # type: ignore[no-untyped-call]
    return mean.addcmul(features, torch.from_numpy(weights).to(DEVICE)[:, None]) if with_own else mean


def run_layers(
    model: Agnn,
    layers: list[Tensor],
    hidden: Tensor,
    graph: Graph,
    drop: Callable[[Tensor], Tensor] = lambda x: x,
) -> Iterator[LayerOutput]:
    unused = iter(layers)

    def linear(inputs: Tensor) -> Tensor:
        return functional.linear(inputs, next(unused), next(unused))

    for share in model.kept_shares:
        transform_logits = sampled = None
        hidden = drop(hidden)
        if model.transform:
            hidden = linear(hidden).relu_()  # Equation 3.
            transform_logits = linear(hidden)
        if model.aggregate != "none":
            points = hidden if transform_logits is None else transform_logits.softmax(1)
            sampled = sample_neighbours(graph.starts, graph.neighbours, points.detach().cpu().numpy(), share)
            mean = _aggregate(hidden, graph, sampled, with_own=model.aggregate == "mean")
            hidden = mean if model.aggregate == "mean" else torch.cat([hidden, mean], 1)
        hidden = linear(hidden).relu_()
        yield LayerOutput(linear(hidden), transform_logits, sampled)


def class_scores(model: Agnn, dense: Floats, graph: Graph) -> Floats:
    """SAMME.R's sum over the layers (equations 16 and 18), over K − 1, to suit a softmax."""
    with one_thread(), torch.no_grad():
        layers = layers_of(model.parameters, model.layer_shapes(dense.shape[1]))
        logits = [
            output.logits for output in run_layers(model, layers, torch.from_numpy(dense).to(DEVICE), graph)
        ]
        # A log-softmax less its mean is the logits less theirs.
        total = torch.stack(logits).sum(0) if model.ensemble else logits[-1]
        return (total - total.mean(1, keepdim=True)).cpu().numpy()
