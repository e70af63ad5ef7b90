"""What a training algorithm is handed, and the one loop that runs its rounds."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from flwr.serverapp.strategy import Strategy

from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.schema import Schema
from fedfraud_common.limits import MIN_ROWS
from fedfraud_common.metrics.losses import least_loss
from fedfraud_common.predictors import AnyPredictor
from fedfraud_common.protocol.layout import Sums
from fedfraud_common.protocol.questions import RowSet, SumLosses, Totals
from fedfraud_common.serialization import Record
from fedfraud_server.runtime.checkpoint import CheckpointFile
from fedfraud_server.runtime.outcome import Round
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.secagg.federation import Federation

_ROWS_A_CLASS = 40_000

OwnStrategy = Strategy | Callable[[Any], object]
"""A researcher's Flower strategy, or a function that is handed the `SecureGrid` and runs one itself."""


class State(Record):
    """All that an algorithm carries from one round to the next."""

    history: tuple[Round, ...] = ()
    finished: bool = False

    @property
    def rounds(self) -> int:
        return self.history[-1].number if self.history else 0


AnyState = TypeVar("AnyState", bound=State)


@dataclass(frozen=True)
class Trained:
    predictor: AnyPredictor
    history: tuple[Round, ...]
    kept_round: int
    is_the_sites: bool = False
    """Whether the sites made the predictor, and so need not be told it."""


@dataclass(frozen=True)
class Run:
    federation: Federation
    schema: Schema
    totals: Totals
    progress: Progress
    strategy: OwnStrategy | None = None
    """A researcher's own, in place of the job's."""

    checkpoint: CheckpointFile | None = None

    def resumed(self, start: AnyState) -> AnyState:
        """The checkpoint's state if there is one, and else `start`."""
        saved = self.checkpoint.load(type(start)) if self.checkpoint else None
        if saved:
            self.progress.note(f"Going on from the checkpoint at {saved.rounds}")
        return saved or start

    def repeat(self, advance: Callable[[AnyState], AnyState], state: AnyState, rounds: int) -> AnyState:
        """Advance until the state is finished or has reached `rounds`."""
        try:
            while not state.finished and state.rounds < rounds:
                if self.checkpoint:
                    self.checkpoint.save_if_due(state)
                state = advance(state)
                self.progress.round(state.rounds, rounds, str(state.history[-1]))
        except FedfraudError:
            if self.checkpoint:
                self.checkpoint.save(state)
            raise
        return state

    @property
    def judging_rows(self) -> RowSet:
        return "validation" if self.totals.validates else "training"

    def validate(self, predictor: AnyPredictor, number: int) -> Round:
        """Round `number`'s loss, and the mean of the sites' own ROC-AUC, weighted by their frauds."""
        if not self.totals.validates:
            return Round(number=number)
        # Comparing rounds needs no more rows than these. The final metrics use them all.
        legitimate, frauds = (
            math.ceil(rows / _ROWS_A_CLASS)
            for rows in (self.totals.validation_legitimate, self.totals.validation_frauds)
        )
        total = self.federation.sum(SumLosses(predictor=predictor, one_in=(legitimate, frauds)))
        ranked = total["frauds"] >= MIN_ROWS / 2
        roc_auc = float(np.clip(1 - total["misranked"] / total["frauds"], 0, 1)) if ranked else None
        return Round(number=number, roc_auc=roc_auc, loss=self.mean_loss(total))

    def mean_loss(self, total: Sums) -> float:
        """A validation row's loss, were the model calibrated."""
        return least_loss(total["losses"]) / (
            self.totals.validation_legitimate + self.totals.validation_frauds
        )
