"""Performance-weighted FedAvg, as a Flower strategy that can wrap Flower's others.

From "FFD: A Federated Learning Based Method for Credit Card Fraud Detection", algorithm 1.
"""

from collections.abc import Iterable

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.exception import AggregationError, InconsistentMessageReplies
from flwr.serverapp.strategy import FedAvg, Strategy

from fedfraud_common.arrays import Array
from fedfraud_common.errors import FedfraudError
from fedfraud_common.metrics.curves import skill
from fedfraud_server.grids.base import QueueGrid
from fedfraud_server.strategies import stock
from fedfraud_server.strategies.averaging_grid import (
    NEUTRAL_SKILL,
    SECURE_AGGREGATION,
    AveragingGrid,
    arrays_of,
    choose_cohort,
)
from fedfraud_server.strategies.secure_grid import addressed, common_message

_SKILL_BEFORE_ANY_ROUND = 0.5


class PerformanceWeightedFedAvg(Strategy):
    """Weights each site by its rows times its validation performance: sum(n·α·w) / sum(n·α).

    It sends the federation's skill, from which each site works out its own α. The `wrapped` strategy,
    by default the job's, sets the round's configuration and makes the next global model. If the weighted
    mean is all that it needs, that is the one reply, and no site's n, α or w reaches the coordinator.
    It does not choose the sites: only whole groups may be asked.

    What goes out for evaluation is a moving average of the rounds' models, by the job's `smoothing`.
    """

    _grid: AveragingGrid

    def __init__(self, wrapped: Strategy | None = None) -> None:
        if wrapped is not None:
            stock.require_workable(wrapped)
        self.wrapped = wrapped
        self.smoothed: Array | None = None

    def summary(self) -> None:
        (self.wrapped or FedAvg()).summary()

    def attach(self, grid: Grid) -> Strategy:
        """Take the job's settings from the grid, and return the wrapped strategy."""
        if not isinstance(grid, AveragingGrid):
            raise FedfraudError("PerformanceWeightedFedAvg needs the Grid of a job that averages its model")
        self._grid = grid
        self.wrapped = self.wrapped or stock.named_strategy(grid.job, grid.sites_a_round)
        return self.wrapped

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        wrapped, job = self.attach(grid), self._grid.job
        if self._grid.is_out_of_patience:
            return []
        federation = self._grid.training.federation
        config[SECURE_AGGREGATION] = stock.needs_only_the_mean(wrapped)
        if job.weighting == "performance" and len(federation.nodes) > 1:
            latest = next((point.roc_auc for point in reversed(self._grid.history) if point.roc_auc), None)
            config[NEUTRAL_SKILL] = _SKILL_BEFORE_ANY_ROUND if latest is None else skill(latest)
        drafts = list(wrapped.configure_train(server_round, arrays, config, _Drafting(wrapped, self._grid)))
        if not drafts:
            raise FedfraudError(f"{type(wrapped).__name__} asks no site to train")
        cohort = choose_cohort(job, federation.roster, server_round)
        nodes = (federation.nodes[name] for name in cohort)
        return addressed(common_message(drafts).content, nodes, MessageType.TRAIN)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        wrapped, replies = self.attach(self._grid), list(replies)
        if not replies:
            return None, None
        try:
            arrays, metrics = wrapped.aggregate_train(server_round, replies)
        except (AggregationError, InconsistentMessageReplies) as error:
            raise FedfraudError(f"{type(wrapped).__name__} cannot use the sites' replies: {error}") from error
        return (arrays_of(self._grid.predictor(arrays).parameters) if arrays else None), metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if self._grid.is_out_of_patience:
            return []
        latest = self._grid.predictor(arrays).parameters
        memory = min(self._grid.job.smoothing, 1 - 1 / server_round)
        before = np.zeros_like(latest) if self.smoothed is None else self.smoothed
        self.smoothed = memory * before + (1 - memory) * latest
        content = RecordDict({"arrays": arrays_of(self.smoothed), "config": config})
        return addressed(content, grid.get_node_ids(), MessageType.EVALUATE)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        return self.attach(self._grid).aggregate_evaluate(server_round, replies)


class _Drafting(QueueGrid):
    """What a wrapped strategy addresses its messages on: as many nodes as it would wait for."""

    def __init__(self, wrapped: Strategy, grid: AveragingGrid) -> None:
        super().__init__()
        wanted = (
            getattr(layer, setting, 0)
            for layer in stock.layers_of(wrapped)
            for setting in ("min_train_nodes", "min_available_nodes")
        )
        self._nodes = max(len(grid.training.federation.nodes), *wanted)

    def get_node_ids(self) -> range:
        return range(2, 2 + self._nodes)

    def _dispatch(self, message: Message) -> None:
        raise FedfraudError("a wrapped strategy cannot send messages of its own")
