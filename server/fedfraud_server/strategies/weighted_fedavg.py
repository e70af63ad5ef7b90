"""Performance-weighted FedAvg, from "FFD: A Federated Learning Based Method for Credit Card Fraud Detection"."""

from collections.abc import Iterable

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from fedfraud_common import flower
from fedfraud_common.job import AveragingJob
from fedfraud_common.roster import Roster

WEIGH_BY_PERFORMANCE = "weigh-by-performance"


def choose_cohort(job: AveragingJob, roster: Roster, round_number: int) -> list[str]:
    """Whole groups, about `fraction` of them. Every group has a turn before any has a second."""
    groups = roster.groups(job.group_size)
    count = max(1, round(job.fraction * len(groups)))
    cycle, turn = divmod(round_number - 1, -(-len(groups) // count))
    order = np.random.default_rng([job.seed, cycle]).permutation(len(groups))
    return [
        name
        for index in order.take(range(turn * count, (turn + 1) * count), mode="wrap")
        for name in groups[index]
    ]


class PerformanceWeightedFedAvg(FedAvg):
    """Weights each site by its rows times its validation performance: sum(n·α·w) / sum(n·α).

    No site's n, α or w may reach the coordinator, so each site multiplies them itself and the masked
    sum adds them. `aggregate_train` gets the weighted mean as a single reply.
    """

    def __init__(self, job: AveragingJob, roster: Roster) -> None:
        super().__init__(fraction_train=job.fraction)
        self._job = job
        self._roster = roster

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        config[WEIGH_BY_PERFORMANCE] = self._job.weighting == "performance"
        content = RecordDict({self.arrayrecord_key: arrays, self.configrecord_key: config})
        cohort = choose_cohort(self._job, self._roster, server_round)
        return [flower.new_message(content, flower.node_id(name), MessageType.TRAIN) for name in cohort]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        (mean,) = replies
        return mean.content.array_records[self.arrayrecord_key], None
