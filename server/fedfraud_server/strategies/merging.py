"""What the two merges share: a Flower strategy over local trees, and the loop that runs it."""

from abc import abstractmethod
from collections.abc import Iterable

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Strategy

from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import MergeJob
from fedfraud_common.predictors.trees import Trees
from fedfraud_server.runtime.run import Run, State, Trained
from fedfraud_server.strategies.merge_grid import TREES_A_SITE, MergeGrid, arrays_of
from fedfraud_server.strategies.secure_grid import addressed


class MergeStrategy(FedAvg):
    """Asks every site for local trees, and merges them with the global model where FedAvg would average."""

    grid: MergeGrid
    """Of the round in hand. It has the job's settings, and measures trees by secure aggregation."""

    def __init__(self) -> None:
        super().__init__(min_train_nodes=1, min_evaluate_nodes=1, min_available_nodes=1)
        self._global: Trees | None = None

    def trees_a_site(self) -> int:
        return 1

    @abstractmethod
    def merge(self, server_round: int, current: Trees | None, local: Trees) -> Trees:
        """The next global model, from the last one and all sites' new trees."""

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if not isinstance(grid, MergeGrid):
            raise FedfraudError(f"{type(self).__name__} needs the Grid of a job that merges local trees")
        self.grid, self._global = grid, grid.predictor(arrays) if arrays else None
        config[TREES_A_SITE] = self.trees_a_site()
        content = RecordDict({self.arrayrecord_key: arrays, self.configrecord_key: config})
        return addressed(content, grid.get_node_ids(), MessageType.TRAIN)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord | None]:
        records = [reply.content.array_records[self.arrayrecord_key] for reply in replies]
        if not any(records):
            raise FedfraudError("no site has enough rows to grow a tree")
        local = Trees.join([self.grid.predictor(record) for record in records if record])
        return arrays_of(self.merge(server_round, self._global, local)), None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        content = RecordDict({self.arrayrecord_key: arrays, self.configrecord_key: config})
        return addressed(content, grid.get_node_ids(), MessageType.EVALUATE)


class MergeState(State, tag="merge-state"):
    merged: Trees | None = None


def train_by_merging(job: MergeJob, run: Run, default: MergeStrategy) -> Trained:
    grid, strategy = MergeGrid(job, run), run.strategy or default
    if not isinstance(strategy, Strategy):
        return grid.hand_to(strategy)

    def advance(state: MergeState) -> MergeState:
        grid.rounds, grid.history = state.rounds, state.history
        merged = grid.predictor(grid.play_round(strategy, arrays_of(state.merged)))
        return MergeState(history=grid.history, merged=merged)

    state = run.repeat(advance, run.resumed(MergeState()), job.rounds)
    assert state.merged is not None  # A job has at least one round.
    return Trained(state.merged, state.history, state.rounds)
