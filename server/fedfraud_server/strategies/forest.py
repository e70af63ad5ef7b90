"""A random forest, or a single decision tree, from summed histograms."""

from fedfraud_common.job import GrownJob
from fedfraud_common.predictors.trees import Trees
from fedfraud_server.runtime.outcome import Round
from fedfraud_server.runtime.run import Run, State, Trained
from fedfraud_server.strategies.grower import Grower

_SIDE_BY_SIDE = 100
"""Bounds the coordinator's memory. The grower fills each question with as many of these as fit."""


class ForestState(State, tag="forest-state"):
    grown: tuple[Trees, ...] = ()


def train(job: GrownJob, run: Run) -> Trained:
    grower = Grower(job, run)

    def advance(state: ForestState) -> ForestState:
        trees = grower.grow(state.rounds, min(_SIDE_BY_SIDE, job.trees - state.rounds))
        history = (*state.history, Round(number=state.rounds + len(trees)))
        return ForestState(history=history, grown=(*state.grown, trees))

    state = run.repeat(advance, run.resumed(ForestState()), job.trees)
    return Trained(Trees.join(state.grown), state.history, state.rounds)
