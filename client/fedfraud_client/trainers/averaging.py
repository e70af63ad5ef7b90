"""A site's term of the weighted average, for any model that is trained locally.

Equation 7 of "FFD: A Federated Learning Based Method for Credit Card Fraud Detection", normalised:
the new model is sum(n·α·w) / sum(n·α), where n counts a site's real training rows.
"""

from abc import ABC, abstractmethod

import numpy as np

from fedfraud_client.trainers.base import Answer, Trainer
from fedfraud_common import fixed_point
from fedfraud_common.arrays import Array, Floats
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.metrics import Curve, shown, skill
from fedfraud_common.questions import UPDATE_BITS, Question, TrainLocally

_PRIOR_FRAUDS = 3
_LEAST_ALPHA = 0.02
_MOST_LEGITIMATE_ROWS = 1000
"""For measuring α, whose noise comes from the frauds."""


def performance_weight(validation: Curve, neutral: float) -> float:
    """α: the local model's skill on the site's validation rows, shrunk towards the federation's.

    The federation's skill counts as three frauds' worth of evidence. So a site with one class gets
    exactly that, one lucky or unlucky fraud moves it little, and it is never 0.
    """
    evidence = min(validation.frauds, validation.legitimate)
    own = skill(validation.roc_auc) if validation.roc_auc is not None else neutral
    return max(_LEAST_ALPHA, (evidence * own + _PRIOR_FRAUDS * neutral) / (evidence + _PRIOR_FRAUDS))


class AveragingTrainer(Trainer, ABC):
    @abstractmethod
    def train(self, question: TrainLocally) -> Floats:
        """The parameters after local training."""

    @abstractmethod
    def dense_margins(self, parameters: Floats, dense: Floats) -> Array: ...

    def answer(self, question: Question) -> Answer:
        if not isinstance(question, TrainLocally):
            return super().answer(question)
        material = self.material
        change = self.train(question) - question.parameters
        if not np.isfinite(change).all():
            raise SiteError(Code.DIVERGED, f"local training diverged in round {question.round}")
        alpha = self._alpha(question.parameters + change, question)
        share = alpha * len(material.training) / material.federation_rows
        return fixed_point.quantise(share * np.r_[1.0, change], UPDATE_BITS, terms=material.sites)

    def _alpha(self, trained: Floats, question: TrainLocally) -> float:
        if question.neutral_skill is None:
            return 1
        validation = self.material.validation
        order = np.argsort(validation.keys)
        frauds, legitimate = (
            order[validation.labels[order] == label][:_MOST_LEGITIMATE_ROWS] for label in (1, 0)
        )
        rows = validation.take(np.r_[frauds, legitimate])
        margins = np.zeros(len(rows))
        if len(frauds) and len(legitimate):
            margins = self.dense_margins(trained, self.material.schema.dense(rows.values))
        if not np.isfinite(margins).all():
            raise SiteError(Code.DIVERGED, f"local training diverged in round {question.round}")
        curve = Curve.of_scores(margins, rows.labels)
        alpha = performance_weight(curve, question.neutral_skill)
        self.material.log.info(
            "Round %d: own ROC-AUC %s, weight α %.3f", question.round, shown(curve.roc_auc), alpha
        )
        return alpha
