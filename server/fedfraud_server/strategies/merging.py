"""What the two merges share: a Flower strategy over local trees, and the loop that runs it."""

from abc import abstractmethod
from collections.abc import Iterable

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import MergeJob
from fedfraud_common.predictors.trees import Trees
from fedfraud_common.protocol import flower
from fedfraud_common.protocol.questions import GrowLocalTrees, LocalTrees
from fedfraud_server.runtime.outcome import Round
from fedfraud_server.runtime.run import Run, State, Trained
from fedfraud_server.secagg.replies import RefusedError

_ARRAYS = ("bounds", "feature", "left", "right_bins", "value")
_TREES_A_SITE = "trees"


def _to_record(trees: Trees | None) -> ArrayRecord:
    return ArrayRecord({name: Array(getattr(trees, name)) for name in _ARRAYS} if trees else {})


def _from_record(record: ArrayRecord) -> Trees:
    return Trees(leaves="probabilities", **{name: np.array(record[name].numpy()) for name in _ARRAYS})


class MergeStrategy(FedAvg):
    """Asks every site for local trees, and merges them with the global model where FedAvg would average."""

    def __init__(self, run: Run, trees_a_site: int) -> None:
        super().__init__()
        self.run = run
        self._trees_a_site = trees_a_site
        self._global: Trees | None = None

    @abstractmethod
    def merge(self, server_round: int, current: Trees | None, local: Trees) -> Trees: ...

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._global = _from_record(arrays) if arrays else None
        config[_TREES_A_SITE] = self._trees_a_site
        content = RecordDict({self.configrecord_key: config})
        return [
            flower.new_message(content, node, MessageType.TRAIN)
            for node in self.run.federation.nodes.values()
        ]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord | None]:
        records = [reply.content.array_records[self.arrayrecord_key] for reply in replies]
        if not any(records):
            raise FedfraudError("no site has enough rows to grow a tree")
        local = Trees.join([_from_record(record) for record in records if record])
        return _to_record(self.merge(server_round, self._global, local)), None


class MergeState(State, tag="merge-state"):
    merged: Trees | None = None


def train_by_merging(job: MergeJob, run: Run, strategy: MergeStrategy) -> Trained:
    def advance(state: MergeState) -> MergeState:
        number, config = state.rounds + 1, ConfigRecord()
        messages = strategy.configure_train(number, _to_record(state.merged), config, run.federation.grid)
        question = GrowLocalTrees.model_validate({"round": number, "count": config[_TREES_A_SITE]})
        local = run.federation.gather(question, LocalTrees)
        replies = []
        for message, (site, reply) in zip(messages, local.items(), strict=True):
            _check(site, reply.trees, question.count, job, run)
            replies.append(
                Message(RecordDict({strategy.arrayrecord_key: _to_record(reply.trees)}), reply_to=message)
            )
        merged = _from_record(strategy.aggregate_train(number, replies)[0])
        return MergeState(history=(*state.history, Round.of(number, run.validate(merged))), merged=merged)

    state = run.repeat(advance, run.resumed(MergeState()), job.rounds)
    assert state.merged is not None  # A job has at least one round.
    return Trained(state.merged, state.history, state.rounds)


def _check(site: str, trees: Trees | None, count: int, job: MergeJob, run: Run) -> None:
    if trees is None:
        return
    try:
        trees.check(run.schema)
    except ValueError as error:
        raise RefusedError({site: f"sent a malformed tree ({error})"}) from error
    if trees.leaves != "probabilities" or len(trees) != count or trees.depths.max() > job.depth:
        raise RefusedError({site: "sent other trees than it was asked for"})
