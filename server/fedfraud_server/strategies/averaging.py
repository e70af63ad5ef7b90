"""A job's rounds of performance-weighted FedAvg, with a checkpoint between them."""

import numpy as np
from flwr.serverapp.strategy import FedAdam, Strategy

from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import AveragingJob
from fedfraud_common.predictors import Averaged
from fedfraud_common.serialization import DoublesField
from fedfraud_server.runtime.run import Run, State, Trained
from fedfraud_server.strategies.averaging_grid import Adjust, AveragingGrid, arrays_of
from fedfraud_server.strategies.weighted_fedavg import PerformanceWeightedFedAvg


class AveragingState(State, tag="averaging-state"):
    latest: Averaged
    smoothed: Averaged
    """A moving average of the rounds' models. It is what is validated and kept."""
    best: Averaged
    best_round: int = 0
    tallies: DoublesField
    moments: tuple[DoublesField, ...] = ()
    """FedAdam's."""


def train_by_averaging(
    job: AveragingJob, run: Run, initial: Averaged, tallies: int = 0, adjust: Adjust | None = None
) -> Trained:
    grid, own = AveragingGrid(job, run, initial, tallies, adjust), run.strategy
    if own is not None and not isinstance(own, Strategy):
        return grid.hand_to(own)
    strategy = own if isinstance(own, PerformanceWeightedFedAvg) else PerformanceWeightedFedAvg(own)
    wrapped = strategy.attach(grid)
    adam = wrapped if isinstance(wrapped, FedAdam) else None

    state = run.resumed(AveragingState(latest=initial, smoothed=initial, best=initial, tallies=grid.tallies))
    grid.rounds, grid.history, grid.kept_round = state.rounds, state.history, state.best_round
    grid.shape, grid.kept, grid.tallies = state.latest, state.best, state.tallies
    strategy.smoothed = state.smoothed.parameters
    if adam and state.moments:
        adam.m_t, adam.v_t = ({"0": moment} for moment in state.moments)

    def advance(state: AveragingState) -> AveragingState:
        latest = grid.predictor(grid.play_round(strategy, arrays_of(state.latest.parameters)))
        return AveragingState(
            history=grid.history,
            finished=grid.is_out_of_patience,
            latest=latest,
            smoothed=latest.model_copy(update={"parameters": strategy.smoothed}),
            best=grid.kept or latest,
            best_round=grid.kept_round,
            tallies=grid.tallies,
            moments=(adam.m_t["0"], adam.v_t["0"]) if adam and adam.m_t and adam.v_t else (),
        )

    state = run.repeat(advance, state, job.rounds)
    if np.array_equal(state.latest.parameters, initial.parameters):
        raise FedfraudError(f"{type(wrapped).__name__} made no model of {grid.sites_a_round} sites' updates")
    return Trained(state.best, state.history, state.best_round)
