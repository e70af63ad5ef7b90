"""Local training of the augmented GNN. Equations are those of the paper that `agnn_torch` cites."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedfraud_client.training.rows import Material
from fedfraud_client.training.trainers.averaging import AveragingTrainer, LocalResult, in_time
from fedfraud_client.training.trainers.base import Answer
from fedfraud_client.training.trainers.descent import Descent
from fedfraud_common.arrays import Doubles, Ints
from fedfraud_common.features import row_hashes
from fedfraud_common.job import AgnnJob
from fedfraud_common.limits import MAX_CLASSES
from fedfraud_common.predictors import agnn_torch
from fedfraud_common.predictors.agnn import Agnn, fraud_log_odds
from fedfraud_common.predictors.agnn_torch import LayerOutput
from fedfraud_common.predictors.base import Predictor
from fedfraud_common.predictors.torch_runtime import DEVICE, layers_of, one_thread
from fedfraud_common.protocol.questions import (
    CountClasses,
    Fact,
    Question,
    RowSet,
    TrainLocally,
    UseClassWeights,
)
from fedfraud_common.serialization import MalformedError

_LEAST_LOG_PROBABILITY = -5.0
"""Bounds how far one layer can raise a node's weight."""


def focal_losses(log_probabilities: Tensor, gamma: float) -> Tensor:
    """Equation 19 without its class weight, from each node's log-probability of its own class."""
    return -((1 - log_probabilities.exp()).clamp(min=1e-12) ** gamma) * log_probabilities


def reweighted(weights: Tensor, log_probabilities: Tensor, classes: int) -> Tensor:
    """Equation 17: a node that this layer got wrong counts for more in the next."""
    raised = weights * torch.exp(
        -(classes - 1) / classes * log_probabilities.clamp(min=_LEAST_LOG_PROBABILITY)
    )
    return raised / raised.mean()


class AgnnTrainer(AveragingTrainer):
    def __init__(self, job: AgnnJob, material: Material) -> None:
        super().__init__(material)
        if (nodes := material.nodes) is None:
            raise MalformedError("a graph model without a graph")
        self._job = job
        order = nodes.graph.canonical_order(row_hashes.content_keys(nodes.values, nodes.graph.nodes, 0))
        places = np.argsort(order)
        self._graph, self._dense = nodes.graph.among(order), material.schema.dense(nodes.values)[order]
        self._places = {"training": places[nodes.training], "validation": places[nodes.validation]}
        self._training = np.sort(self._places["training"])
        self._classes = nodes.classes[order][self._training].astype(np.int64)
        self._class_weights: Doubles | None = None

    def learn(self, fact: Fact) -> None:
        if not isinstance(fact, UseClassWeights):
            return super().learn(fact)
        self._class_weights = fact.weights
        return None

    def answer(self, question: Question) -> Answer:
        if isinstance(question, CountClasses):
            return {"nodes": np.bincount(self._classes, minlength=MAX_CLASSES)}
        return super().answer(question)

    def margins(self, predictor: Predictor, rows: RowSet, chosen: Ints | None = None) -> Doubles:
        places = self._places[rows] if chosen is None else self._places[rows][chosen]
        return fraud_log_odds(agnn_torch.class_scores(_agnn(predictor), self._dense, self._graph)[places])

    def train(self, question: TrainLocally) -> LocalResult:
        job, model = self._job, _agnn(question.predictor)
        tallies = np.zeros((len(model.kept_shares), 2))
        if not len(self._training):
            return LocalResult(model.parameters, tallies.ravel())
        generator = torch.Generator(DEVICE).manual_seed(
            int(self.material.random(question.round).integers(2**63))
        )
        inputs = torch.from_numpy(self._dense).to(DEVICE)
        with one_thread():
            layers = layers_of(model.parameters, model.layer_shapes(inputs.shape[1]), training=True)
            descent = Descent(job, layers, question.proximal)
            for _ in in_time(job.epochs, job.deadline):
                drop = partial(_drop, share=job.dropout, generator=generator)
                outputs = list(agnn_torch.run_layers(model, layers, inputs, self._graph, drop))
                descent.step(self._loss(outputs, model))
            for tally, output in zip(tallies, outputs, strict=True):
                if output.sampled:  # Equation 7, to be summed over all sites.
                    tally[:] = [
                        kept[self._training].sum(dtype=np.float64)
                        for kept in (output.sampled.similarity, output.sampled.counts)
                    ]
            return LocalResult(descent.parameters(), tallies.ravel())

    def _loss(self, outputs: list[LayerOutput], model: Agnn) -> Tensor:
        if self._class_weights is None:
            raise MalformedError("training before the class weights")
        rows, classes = (torch.from_numpy(array).to(DEVICE) for array in (self._training, self._classes))
        balance = torch.from_numpy(self._class_weights[self._classes]).to(DEVICE, torch.float32)
        weights, loss = torch.ones_like(balance), torch.zeros((), device=DEVICE)
        for output in outputs:
            if output.transform_logits is not None:
                loss = loss + functional.cross_entropy(output.transform_logits[rows], classes)  # Equation 5.
            if model.ensemble or output is outputs[-1]:
                own_class = -functional.cross_entropy(output.logits[rows], classes, reduction="none")
                loss = loss + (weights * balance * focal_losses(own_class, self._job.gamma)).mean()
                if self._job.reweight:
                    weights = reweighted(weights, own_class.detach(), len(model.classes))
        return loss


def _drop(features: Tensor, share: float, generator: torch.Generator) -> Tensor:
    if not share:
        return features
    return features * (torch.rand(features.shape, generator=generator, device=DEVICE) >= share) / (1 - share)


def _agnn(predictor: Predictor) -> Agnn:
    if not isinstance(predictor, Agnn):
        raise MalformedError("not the job's model")
    return predictor
