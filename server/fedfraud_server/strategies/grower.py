"""The coordinator's part in growing trees: it picks among splits that it cannot name.

It holds no tree, only the depth of each open node. A level of many trees costs one round trip, or more
only if it would not fit one question.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fedfraud_common.arrays import Bools, Doubles, Ints
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import GrownJob
from fedfraud_common.limits import MAX_NODES, MIN_ROWS
from fedfraud_common.protocol.candidates import (
    NO_SPLIT,
    CountHashes,
    KeepTrees,
    Plan,
    StartGrowing,
    SumCandidates,
    Verdicts,
)
from fedfraud_common.protocol.questions import COUNT_NOISE
from fedfraud_server.runtime.run import Run, State, Trained

_MOST_REPEATS = 5


class Side(NamedTuple):
    """Noisy sums over some rows."""

    gradient: Doubles
    hessian: Doubles


class Rule(NamedTuple):
    """How one kind of model judges splits."""

    gain: Callable[[Side, Side, Side], Doubles]
    """Of splitting a node, the last, into the first two. At most 0 where that is not worth it."""
    value: Callable[[Side], Doubles]
    may_grow: Callable[[Side], Bools]


class GrowingState(State, tag="growing-state"):
    verdicts: tuple[Verdicts, ...] = ()


class Grower:
    def __init__(self, job: GrownJob, run: Run, rule: Rule) -> None:
        """It tells the sites the verdicts of any checkpoint again, from which they regrow its trees."""
        self._job = job
        self._run = run
        self._rule = rule
        self._plan = Plan.of(job, run.schema, run.federation.scope.sites)
        self.start = run.resumed(GrowingState())
        self._nodes = self.start.rounds + sum(
            2 * int((told.places != NO_SPLIT).sum()) for told in self.start.verdicts
        )
        for fact in (StartGrowing(sampled=self._rows_are_distinct()), *self.start.verdicts):
            run.federation.tell(fact)

    def _rows_are_distinct(self) -> bool:
        """Copies of a row are sampled together, so a table of few distinct rows must not be sampled.

        The variance of the counts over their mean is about how many copies a typical row has.
        """
        counts = self._run.federation.sum(CountHashes())["rows"]
        doubt = 1.2 * COUNT_NOISE**2  # The noise's own variance, and four standard errors of that.
        return bool(counts.var() - doubt <= _MOST_REPEATS * self._run.totals.rows / len(counts))

    def grow(self, done: int) -> tuple[int, list[Verdicts]]:
        """Grow the next trees side by side. Return how many there then are, and the verdicts."""
        trees = min(self._job.trees_together(self._run.totals.rows), self._job.trees - done)
        depths, told = np.zeros(trees, np.int64), []
        self._nodes += trees
        while len(depths):
            asked, waiting = np.split(depths, [self._plan.nodes_a_question])
            verdicts = self._judge(asked)
            told.append(verdicts)
            self._run.federation.tell(verdicts)
            depths = np.concatenate([waiting, asked.repeat(verdicts.grows.sum(axis=1, dtype=np.int64)) + 1])
            self._nodes += 2 * int((verdicts.places != NO_SPLIT).sum())
            if self._nodes > MAX_NODES:
                raise FedfraudError(
                    f"the trees have passed {MAX_NODES:,} nodes; lower `depth` or raise `min_leaf`"
                )
        return done + trees, told

    def _judge(self, depths: Ints) -> Verdicts:
        sums = self._run.federation.sum(SumCandidates(nodes=len(depths), slots=self._plan.slots))
        both, rule, nodes = (sums["gradients"], sums["hessians"]), self._rule, np.arange(len(depths))
        first, whole = Side(*(part[:, :-1] for part in both)), Side(*(part[:, -1:] for part in both))
        second = Side(whole.gradient - first.gradient, whole.hessian - first.hessian)
        gains = rule.gain(first, second, whole)
        gains *= self._plan.smaller_side(sums["rows"]) >= MIN_ROWS
        best = gains.argmax(axis=1)
        splits = gains[nodes, best] > 0
        sides = Side(
            *(
                np.column_stack([one[nodes, best], other[nodes, best]])
                for one, other in zip(first, second, strict=True)
            )
        )
        return Verdicts(
            places=np.where(splits, best, NO_SPLIT),
            values=np.where(splits[:, None], rule.value(sides), rule.value(whole) * [1, 0]),
            grows=(rule.may_grow(sides) & (splits & (depths + 1 < self._job.depth))[:, None]).astype(
                np.uint8
            ),
            proofs=sums["rows"][nodes, best] * splits,
        )

    def finish(self, state: GrowingState, kept: int) -> Trained:
        """The sites hand over the first `kept` trees."""
        self._run.federation.tell(KeepTrees(count=kept))
        return Trained(self._run.federation.fetch_trees(), state.history, kept, is_the_sites=True)
