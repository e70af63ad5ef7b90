"""A site's term of the weighted average, for any model that is trained locally.

Equation 7 of "FFD: A Federated Learning Based Method for Credit Card Fraud Detection", normalised:
the new model is sum(n·α·w) / sum(n·α), where n counts a site's real training rows.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from fedfraud_client.training.trainers.base import Answer, Trainer
from fedfraud_common.arrays import Array, Doubles
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.metrics.curves import Curve, shown, skill
from fedfraud_common.predictors.base import Predictor
from fedfraud_common.protocol.questions import TALLY_BITS, UPDATE_BITS, LocalUpdate, Question, TrainLocally
from fedfraud_common.secagg import fixed_point

_LARGEST_CHANGE = 2.0 ** (62 - UPDATE_BITS)
_PRIOR_FRAUDS = 3
_LEAST_ALPHA = 0.02
_MOST_ROWS_A_CLASS = 1000
"""For measuring α, which needs no more."""


@dataclass(frozen=True)
class LocalResult:
    parameters: Array
    tallies: Doubles = field(default_factory=lambda: np.empty(0))
    """Figures to be summed without weights."""


def performance_weight(validation: Curve, neutral: float) -> float:
    """α: the local model's skill on the site's validation rows, shrunk towards the federation's.

    The federation's skill counts as three frauds' worth of evidence. So a site with one class gets
    exactly that, one lucky or unlucky fraud moves it little, and it is never 0.
    """
    evidence = min(validation.frauds, validation.legitimate)
    own = skill(validation.roc_auc) if validation.roc_auc is not None else neutral
    return max(_LEAST_ALPHA, (evidence * own + _PRIOR_FRAUDS * neutral) / (evidence + _PRIOR_FRAUDS))


def in_time(epochs: int, deadline: float) -> Iterator[int]:
    """Count epochs, but not on past the moment when the coordinator has stopped waiting."""
    give_up = time.monotonic() + deadline
    for epoch in range(epochs):
        if time.monotonic() > give_up:
            raise SiteError(Code.TOO_SLOW, f"only {epoch} of {epochs} local passes fit in {deadline:g} s")
        yield epoch


class AveragingTrainer(Trainer, ABC):
    @abstractmethod
    def train(self, question: TrainLocally) -> LocalResult: ...

    def answer(self, question: Question) -> Answer:
        if not isinstance(question, TrainLocally):
            return super().answer(question)
        material = self.material
        question.predictor.require_fit(material.schema)
        result = self.train(question)
        change, tallies, share = result.parameters - question.predictor.parameters, result.tallies, 0.0
        # Diverging depends on the site's rows, so it is counted in the sum and is no refusal of this site's.
        diverged = not ((np.abs(change) < _LARGEST_CHANGE).all() and np.isfinite(tallies).all())
        if diverged:
            material.log.error("Local training diverged in round %d", question.round)
            change, tallies = np.zeros_like(change), np.zeros_like(tallies)
        else:
            trained = question.predictor.model_copy(update={"parameters": result.parameters})
            share = self._alpha(trained, question) * len(material.training) / material.federation_rows
        if not question.masked:
            return LocalUpdate(change=change.astype(np.float32), weight=share, diverged=diverged)
        return {
            name: fixed_point.quantise(np.asarray(values), bits, terms=material.sites)
            for name, values, bits in (
                ("weight", share, UPDATE_BITS),
                ("change", share * change.astype(np.float64), UPDATE_BITS),
                ("tallies", tallies, TALLY_BITS),
                ("diverged", diverged, 0),
            )
        }

    def _alpha(self, trained: Predictor, question: TrainLocally) -> float:
        if question.neutral_skill is None:
            return 1
        validation = self.material.validation
        order = np.argsort(validation.keys)
        by_class = [order[validation.labels[order] == label][:_MOST_ROWS_A_CLASS] for label in (0, 1)]
        chosen = np.concatenate(by_class)
        margins = (
            self.margins(trained, "validation", chosen) if all(map(len, by_class)) else np.zeros(len(chosen))
        )
        curve = Curve.of_scores(np.nan_to_num(margins), validation.labels[chosen])
        alpha = performance_weight(curve, question.neutral_skill)
        self.material.log.info(
            "Round %d: own ROC-AUC %s, weight α %.3f", question.round, shown(curve.roc_auc), alpha
        )
        return alpha
