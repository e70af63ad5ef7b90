"""Performance-weighted FedAvg, as a Flower strategy that can wrap Flower's others.

From "FFD: A Federated Learning Based Method for Credit Card Fraud Detection", algorithm 1.
"""

import logging
from collections.abc import Iterable

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAdam, FedAvg, FedMedian, FedProx, Strategy

from fedfraud_common.job import AveragingJob
from fedfraud_common.protocol import flower
from fedfraud_common.secagg.roster import Roster
from fedfraud_server.grids.base import QueueGrid

WEIGH_BY_PERFORMANCE = "weigh-by-performance"

logging.getLogger("flwr").setLevel(logging.WARNING)  # Its strategies narrate every round.


def stock_strategy(job: AveragingJob) -> Strategy:
    match job.strategy:
        case "fedavg":
            return FedAvg()
        case "fedprox":
            return FedProx(proximal_mu=job.proximal_mu)
        case "fedadam":
            return FedAdam(eta=job.server_learning_rate, beta_1=0.9, beta_2=0.999, tau=1e-8)
        case "fedmedian":
            return FedMedian()


def choose_cohort(job: AveragingJob, roster: Roster, round_number: int) -> list[str]:
    """Whole groups, about `fraction` of them. Every group has a turn before any has a second."""
    groups = roster.groups(job.group_size)
    count = max(1, round(job.fraction * len(groups)))
    cycle, turn = divmod(round_number - 1, -(-len(groups) // count))
    order = np.random.default_rng([job.seed, cycle]).permutation(len(groups))
    chosen = order.take(range(turn * count, (turn + 1) * count), mode="wrap")
    return [name for index in chosen for name in groups[index]]


class _EveryoneIsHere(QueueGrid):
    """What a wrapped strategy sees. On a real Grid it would wait for absent nodes for ever."""

    def __init__(self, nodes: int) -> None:
        super().__init__()
        self._nodes = nodes

    def get_node_ids(self) -> range:
        return range(2, 2 + self._nodes)

    def _dispatch(self, message: Message) -> None:
        raise TypeError("a strategy cannot send messages of its own: sites answer only masked sums")


class PerformanceWeightedFedAvg(FedAvg):
    """Weights each site by its rows times its validation performance: sum(n·α·w) / sum(n·α).

    No site's n, α or w may reach the coordinator, so each site multiplies them itself and the masked
    sum adds them. The wrapped strategy sets the round's configuration, gets the weighted mean as a
    single reply, and makes the next global model of it. It does not choose the sites: only whole
    groups may be asked.
    """

    def __init__(self, job: AveragingJob, roster: Roster, nodes: dict[str, int], wrapped: Strategy) -> None:
        super().__init__(fraction_train=job.fraction)
        self._job = job
        self._roster = roster
        self._nodes = nodes
        self.wrapped = wrapped

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        config[WEIGH_BY_PERFORMANCE] = self._job.weighting == "performance" and len(self._nodes) > 1
        flower.allow_plain_messages()
        enough = max(
            len(self._nodes), *(getattr(self.wrapped, f"min_{k}_nodes", 1) for k in ("train", "available"))
        )
        content = next(
            iter(self.wrapped.configure_train(server_round, arrays, config, _EveryoneIsHere(enough)))
        ).content
        cohort = choose_cohort(self._job, self._roster, server_round)
        return [flower.new_message(content, self._nodes[name], MessageType.TRAIN) for name in cohort]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        return self.wrapped.aggregate_train(server_round, replies)
