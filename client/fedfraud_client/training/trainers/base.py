"""What every trainer offers."""

import numpy as np

from fedfraud_client.training.rows import Material
from fedfraud_common.arrays import Doubles, Ints
from fedfraud_common.metrics.curves import Curve
from fedfraud_common.metrics.losses import LOSS_BITS, base_margin, sum_losses
from fedfraud_common.predictors.base import Predictor
from fedfraud_common.protocol.layout import Terms
from fedfraud_common.protocol.questions import (
    Fact,
    KeepPredictor,
    LocalTrees,
    LocalUpdate,
    Question,
    RowSet,
    SumLosses,
)
from fedfraud_common.secagg import fixed_point
from fedfraud_common.serialization import MalformedError

Answer = Terms | LocalTrees | LocalUpdate


class Trainer:
    """A subclass handles its own model's facts and questions, and leaves the rest to this class.

    This class measures predictors that the coordinator sends. A model that must not never calls it.
    """

    def __init__(self, material: Material) -> None:
        self.material = material
        self.final: Predictor | None = None
        """The job's predictor, once training has ended."""

    def margins(self, predictor: Predictor, rows: RowSet, chosen: Ints | None = None) -> Doubles:
        found = self.material.rows(rows)
        return predictor.margins(
            self.material.schema, (found if chosen is None else found.take(chosen)).values
        )

    def final_margins(self, rows: RowSet) -> Doubles:
        if self.final is None:
            raise MalformedError("scores are counted only for the finished model")
        return self.margins(self.final, rows)

    def learn(self, fact: Fact) -> None:
        if not isinstance(fact, KeepPredictor):
            raise MalformedError(f"{type(fact).__name__} is no fact of this model")
        fact.predictor.require_fit(self.material.schema)
        self.final = fact.predictor

    def answer(self, question: Question) -> Answer:
        if not isinstance(question, SumLosses):
            raise MalformedError(f"{type(question).__name__} is no question of this model")
        material, rows = self.material, self.material.validation
        question.predictor.require_fit(material.schema)
        chosen = np.flatnonzero(rows.draws * np.take(question.one_in, rows.labels) < 1)
        margins = np.nan_to_num(self.margins(question.predictor, "validation", chosen))
        labels = rows.labels[chosen]
        curve = Curve.of_scores(margins, labels)
        frauds, misranked = (0, 0.0) if curve.roc_auc is None else (curve.frauds, 1 - curve.roc_auc)
        base = base_margin(material.federation_frauds, material.federation_rows)
        return {
            "losses": sum_losses(margins, labels, base, question.one_in),
            "frauds": np.array(frauds),
            "misranked": fixed_point.quantise(np.array(frauds * misranked), LOSS_BITS),
        }
