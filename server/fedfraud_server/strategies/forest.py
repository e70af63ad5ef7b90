"""A random forest, or a single decision tree. A side's gradient is its frauds, and its Hessian its rows."""

import numpy as np

from fedfraud_common.arrays import Bools, Doubles
from fedfraud_common.job import GrownJob
from fedfraud_common.protocol.candidates import SUM_NOISE
from fedfraud_server.runtime.outcome import Round
from fedfraud_server.runtime.run import Run, Trained
from fedfraud_server.strategies.grower import Grower, GrowingState, Rule, Side

_DOUBT = 2 * SUM_NOISE
"""This many frauds more or fewer may be noise. Without it a pure node would split for ever."""
_LEAST_ROWS = 0.3
"""Of either class in a leaf, so that a large pure leaf counts as purer than a small one."""


def gini_rule(job: GrownJob) -> Rule:
    def rows(side: Side) -> Doubles:
        return np.maximum(side.hessian, job.min_leaf)

    def is_mixed(side: Side) -> Bools:
        return np.minimum(side.gradient, rows(side) - side.gradient) > _DOUBT

    def gain(first: Side, second: Side, whole: Side) -> Doubles:
        surplus = np.abs(first.gradient - first.hessian * whole.gradient / rows(whole))
        gains: Doubles = np.maximum(surplus - _DOUBT, 0) ** 2 * (1 / rows(first) + 1 / rows(second))
        return gains * is_mixed(whole)

    def fraud_rate(side: Side) -> Doubles:
        """The lesser class loses one deviation, as the winning split's noise tends to have raised it."""
        lesser = np.maximum(np.minimum(side.gradient, rows(side) - side.gradient) - SUM_NOISE, _LEAST_ROWS)
        return np.where(2 * side.gradient > rows(side), 1 - lesser / rows(side), lesser / rows(side))

    return Rule(gain, fraud_rate, may_grow=lambda side: is_mixed(side) & (side.hessian >= 2 * job.min_leaf))


def train(job: GrownJob, run: Run) -> Trained:
    grower = Grower(job, run, gini_rule(job))

    def advance(state: GrowingState) -> GrowingState:
        count, told = grower.grow(state.rounds)
        return GrowingState(history=(*state.history, Round(number=count)), verdicts=(*state.verdicts, *told))

    state = run.repeat(advance, grower.start, job.trees)
    return grower.finish(state, state.rounds)
