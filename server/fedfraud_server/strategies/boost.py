"""Gradient boosting, with early stopping.

The gain is that of "XGBoost: A Scalable Tree Boosting System", equation 7, with bounded leaf steps.
"""

import numpy as np

from fedfraud_common.arrays import Doubles
from fedfraud_common.job import BoostJob
from fedfraud_common.protocol.candidates import SumBoostedLosses
from fedfraud_common.protocol.questions import MEASURE_NOISE
from fedfraud_server.runtime.outcome import Round
from fedfraud_server.runtime.run import Run, Trained
from fedfraud_server.strategies.grower import Grower, GrowingState, Rule, Side

_TREES_BETWEEN_CHECKS = 8
_LEAST_CURVATURE = 1e-3


def newton_rule(job: BoostJob) -> Rule:
    def step_and_curvature(side: Side) -> tuple[Doubles, Doubles]:
        curvature = np.maximum(side.hessian + job.l2, max(job.l2, _LEAST_CURVATURE))  # Noise can be negative.
        return (side.gradient / curvature).clip(-job.max_step, job.max_step), curvature

    def worth(side: Side) -> Doubles:
        step, curvature = step_and_curvature(side)
        return step * (2 * side.gradient - curvature * step)

    def gain(first: Side, second: Side, whole: Side) -> Doubles:
        is_heavy = np.minimum(first.hessian, second.hessian) >= job.min_weight
        return (worth(first) + worth(second) - worth(whole)) * is_heavy

    return Rule(
        gain,
        value=lambda side: -job.learning_rate * step_and_curvature(side)[0],
        may_grow=lambda side: side.hessian >= 2 * job.min_weight,
    )


def train(job: BoostJob, run: Run) -> Trained:
    grower = Grower(job, run, newton_rule(job))
    stops_early = run.totals.validates and job.patience > 0

    def best(history: tuple[Round, ...]) -> int:
        return _best(
            history, 2 * MEASURE_NOISE / (run.totals.validation_legitimate + run.totals.validation_frauds)
        )

    def advance(state: GrowingState) -> GrowingState:
        count, verdicts = state.rounds, list(state.verdicts)
        while count < min(state.rounds + _TREES_BETWEEN_CHECKS, job.trees):
            count, told = grower.grow(count)
            verdicts += told
        loss = run.mean_loss(run.federation.sum(SumBoostedLosses())) if run.totals.validates else None
        history = (*state.history, Round(number=count, loss=loss))
        finished = stops_early and count - best(history) >= job.patience
        return GrowingState(history=history, finished=finished, verdicts=tuple(verdicts))

    state = run.repeat(advance, grower.start, job.trees)
    return grower.finish(state, best(state.history) if stops_early else state.rounds)


def _best(history: tuple[Round, ...], doubt: float) -> int:
    """The first check whose loss is within `doubt` of the least, since more trees may only be luckier."""
    enough = max(point.merit for point in history) - doubt
    return next(point.number for point in history if point.merit >= enough)
