"""Gradient boosting on summed histograms, with early stopping.

Each tree takes only a small step, so several can grow side by side from the same gradients, each on
its own rows and columns. That divides the round trips by as many.
"""

from fedfraud_common.job import BoostJob
from fedfraud_common.metrics.calibration import Calibration
from fedfraud_common.metrics.curves import Curve, log_loss
from fedfraud_common.predictors.trees import Trees
from fedfraud_common.protocol.histograms import base_margin
from fedfraud_common.protocol.questions import AddTrees, CountBoostedScores
from fedfraud_server.runtime.outcome import Round
from fedfraud_server.runtime.run import Run, State, Trained
from fedfraud_server.strategies.grower import Grower

_JOINT_STEP = 0.4
"""The learning rates of the trees that grow side by side add up to at most this."""
_MOST_SIDE_BY_SIDE = 8
_TREES_BETWEEN_CHECKS = 8


class BoostState(State, tag="boost-state"):
    grown: tuple[Trees, ...] = ()


def train(job: BoostJob, run: Run) -> Trained:
    grower = Grower(job, run)
    side_by_side = job.side_by_side or min(_MOST_SIDE_BY_SIDE, max(1, int(_JOINT_STEP / job.learning_rate)))
    stops_early = run.totals.validates and job.patience > 0

    def advance(state: BoostState) -> BoostState:
        count, grown = state.rounds, state.grown
        while count < min(state.rounds + _TREES_BETWEEN_CHECKS, job.trees):
            trees = grower.grow(count, min(side_by_side, job.trees - count))
            run.federation.tell(AddTrees(trees=trees))
            count, grown = count + len(trees), (*grown, trees)
        history = (*state.history, _validate(run, count))
        finished = stops_early and count - _best(history) >= job.patience
        return BoostState(history=history, finished=finished, grown=grown)

    state = run.resumed(BoostState())
    for trees in state.grown:
        run.federation.tell(AddTrees(trees=trees))
    state = run.repeat(advance, state, job.trees)
    kept = _best(state.history) if stops_early else state.rounds
    ensemble = Trees.join(state.grown, base=base_margin(run.totals.frauds, run.totals.rows))
    return Trained(ensemble.take(range(kept)), state.history, kept)


def _validate(run: Run, trees: int) -> Round:
    if not run.totals.validates:
        return Round(number=trees)
    counts = run.federation.sum(CountBoostedScores())["rows"]
    # The model will be calibrated, so mere overconfidence is no reason to stop.
    line = Calibration.fit(counts)
    return Round.of(trees, Curve.of_counts(counts), log_loss(counts, line.slope, line.intercept))


def _best(history: tuple[Round, ...]) -> int:
    return min(history, key=lambda point: point.loss or 0).number
