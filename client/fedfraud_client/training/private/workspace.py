"""A site's working memory for a job with `epsilon`. It adds nothing up: the gate does, unit by unit."""

from collections.abc import Iterable, Iterator

import numpy as np

from fedfraud_client.site import Preparation, model_digest
from fedfraud_client.training.prepared_table import LabelledColumns
from fedfraud_client.training.private.contributions import Contributions, contributions
from fedfraud_client.training.private.gradients import Gradients
from fedfraud_client.training.rows import Rows, Secrets
from fedfraud_common import parallel
from fedfraud_common.arrays import Bools, Floats, Ints, Keys
from fedfraud_common.features import quantile_grid
from fedfraud_common.features.schema import Input, Schema
from fedfraud_common.job import Job
from fedfraud_common.metrics.curves import FINE_CELLS, score_cells
from fedfraud_common.predictors import AnyPredictor
from fedfraud_common.predictors.base import Predictor
from fedfraud_common.protocol.layout import Scope
from fedfraud_common.protocol.private_questions import (
    LOG_ROWS_SCALE,
    AddTrees,
    CountCards,
    CountLabels,
    CountScoreBands,
    CountValues,
    PrivateQuestion,
    SumGradients,
    SumLeaves,
)
from fedfraud_common.protocol.questions import Fact, KeepPredictor, RowSet, SplitRows, UseSchema
from fedfraud_common.serialization import MalformedError

_CELLS_AT_ONCE = 2**20


def draws_for(rows: Ints) -> Floats:
    """Two numbers below 1 for each row, for sampling. They follow from nothing in the data."""
    return np.random.default_rng().random((2, len(rows)), np.float32)


class PrivateWorkspace:
    signals = None
    """No budget covers them."""

    def __init__(self, job: Job, sites: int, table: LabelledColumns, secrets: Secrets) -> None:
        self._table = table
        self.secrets = secrets
        self.scope = Scope(job, sites)
        self._salt = secrets.own.derive("split").salt
        self.preparation = Preparation(kinds=table.kinds, salt=f"{self._salt:x}")
        self._keys: dict[Input, Keys] = {}
        self._encoded: dict[RowSet, tuple[Ints, Rows]] = {}
        self._gradients: Gradients | None = None
        self.final: Predictor | None = None
        """The job's predictor, once training has ended."""
        self._scores: dict[RowSet, Ints] = {}

    def learn(self, fact: Fact, history: bytes) -> None:
        match self._gradients, fact:
            case None, SplitRows():
                self._table.split(fact, self._salt)
                self.preparation = self.preparation.model_copy(update={"split": fact})
            case None, UseSchema():
                self._encode(fact.agreed)
            case Gradients() as gradients, AddTrees():
                self._require_fit(fact.trees)
                gradients.add(fact.trees)
            case Gradients(), KeepPredictor() if self.final is None:
                self._require_fit(fact.predictor)
                self.final, trained = fact.predictor, model_digest(self.scope.agreed, fact.predictor)
                self.preparation = self.preparation.model_copy(update={"model": trained})
            case _:
                raise MalformedError(f"{type(fact).__name__} is out of turn")

    def contributions(self, question: PrivateQuestion) -> Iterable[Contributions]:
        match self._gradients, question:
            case None, CountCards():
                return [self._cards_and_sizes()]
            case None, CountLabels():
                rows = self._table.by_card(self._table.training)
                labels = self._table.labels[rows]
                return [contributions(rows, labels[None], np.take(question.weights, labels)[:, None])]
            case None, CountValues():
                return self._values(question)
            case Gradients() as gradients, SumGradients():
                self._require_fit(question.predictor)
                return gradients.of_parameters(question)
            case Gradients() as gradients, SumLeaves():
                self._require_fit(question.trees)
                return gradients.of_leaves(question)
            case _, CountScoreBands() if self.final is not None:
                return [self._score_bands(question, self.final)]
        raise MalformedError(f"{type(question).__name__} is out of turn")

    def _require_fit(self, predictor: AnyPredictor) -> None:
        if predictor.kind != self.scope.job.model and predictor.kind not in ("trees", "logistic"):
            raise MalformedError("not the job's model")
        predictor.require_fit(self.scope.agreed)

    def _shares_of_units(self) -> tuple[Ints, Floats]:
        """The training rows, and each one's share of its row or card."""
        rows = self._table.by_card(self._table.training)
        if self._table.cards is None:
            return rows, np.ones(len(rows), np.float32)
        cards = self._table.cards[rows].astype(np.int64)
        return rows, (1 / np.bincount(cards)[cards]).astype(np.float32)

    def _cards_and_sizes(self) -> Contributions:
        rows, shares = self._shares_of_units()
        values = np.column_stack([shares, -LOG_ROWS_SCALE * shares * np.log(shares)])
        return contributions(rows, np.zeros((1, len(rows))), values)

    def _values(self, question: CountValues) -> Iterator[Contributions]:
        from fedfraud_common.features.grid_kernels import find_subcells

        self._table.require(question.inputs)
        rows, shares = self._shares_of_units()
        parts = quantile_grid.parts(question.level)
        firsts = parts * np.cumsum([0, *map(len, question.starts)])
        for piece in parallel.chunks(len(rows), max(1, _CELLS_AT_ONCE // len(question.inputs))):
            cells = np.empty((len(question.inputs), len(rows[piece])), np.int32)
            for found, source, starts, first in zip(
                cells, question.inputs, question.starts, firsts, strict=False
            ):
                places = find_subcells(self._keys_of(source)[rows[piece]], starts, question.level)
                found[:] = np.where(places < 0, places, places + first)
            yield contributions(rows[piece], cells, shares[piece, None])

    def _keys_of(self, source: Input) -> Keys:
        from fedfraud_common.features.grid_kernels import number_keys

        if source not in self._keys:
            to_keys = quantile_grid.category_keys if source.view == "category" else number_keys
            self._keys[source] = to_keys(self._table.values(source))
        return self._keys[source]

    def _encode(self, schema: Schema) -> None:
        table = self._table
        self._keys.clear()
        self.scope = Scope(self.scope.job, self.scope.sites, schema)
        training, validation, _ = table.encode(schema, self._salt)
        self._encoded["training"] = self._by_card(training, table.training)
        self._encoded["validation"] = self._by_card(validation, table.validation)
        places, rows = self._encoded["training"]
        self._gradients = Gradients(schema, places, rows.values, rows.labels, draws_for(places))

    def _by_card(self, rows: Rows, chosen: Bools) -> tuple[Ints, Rows]:
        """The chosen rows' places and their encoded `rows`, both with a card's together."""
        places = self._table.by_card(chosen)
        return places, rows if self._table.cards is None else rows.take(chosen.cumsum()[places] - 1)

    def _score_bands(self, question: CountScoreBands, final: Predictor) -> Contributions:
        places, rows = self._encoded[question.rows]
        if question.rows not in self._scores:
            margins = final.margins(self.scope.agreed, rows.values)
            self._scores[question.rows] = score_cells(np.nan_to_num(margins), FINE_CELLS)
        bands = np.searchsorted(question.starts, self._scores[question.rows], side="right")
        cells = rows.labels.astype(np.int64) * question.weights.shape[1] + bands
        return contributions(places, cells[None], question.weights.ravel()[cells, None])
