"""What every trainer offers."""

from fedfraud_client.training.rows import Material
from fedfraud_common.arrays import Doubles, Ints
from fedfraud_common.predictors.base import Predictor
from fedfraud_common.protocol.layout import Terms
from fedfraud_common.protocol.questions import Fact, LocalTrees, LocalUpdate, Question, RowSet
from fedfraud_common.serialization import MalformedError

Answer = Terms | LocalTrees | LocalUpdate


class Trainer:
    """A subclass handles its own model's facts and questions, and leaves the rest to be refused here."""

    def __init__(self, material: Material) -> None:
        self.material = material

    def margins(self, predictor: Predictor, rows: RowSet, chosen: Ints | None = None) -> Doubles:
        found = self.material.rows(rows)
        return predictor.margins(
            self.material.schema, (found if chosen is None else found.take(chosen)).values
        )

    def learn(self, fact: Fact) -> None:
        raise MalformedError(f"{type(fact).__name__} is no fact of this model")

    def answer(self, question: Question) -> Answer:
        raise MalformedError(f"{type(question).__name__} is no question of this model")
