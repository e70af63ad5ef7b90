"""Spending a job's privacy budget on noisy totals, and keeping them so that none is paid for twice."""

import math

from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import Job
from fedfraud_common.protocol.private_questions import PrivateQuestion
from fedfraud_common.secagg.gaussian import site_deviation
from fedfraud_common.serialization import DoublesField, Record
from fedfraud_server.runtime.checkpoint import CheckpointFile
from fedfraud_server.secagg.federation import Federation

RESERVE = 0.04
"""The share of the budget that is kept for asking again after a site was lost."""
_LEAST_OF_PLAN = 0.2


class Release(Record):
    total: DoublesField
    deviation: float
    """Of the noise in each number."""


class Released(Record, tag="releases"):
    """A private job's checkpoint. All else follows from these and the seed."""

    releases: tuple[Release, ...]


class Releases:
    def __init__(self, federation: Federation, job: Job, checkpoint: CheckpointFile | None) -> None:
        self.federation = federation
        self._job = job
        self._checkpoint = checkpoint
        saved = checkpoint.load(Released) if checkpoint else None
        self._known = list(saved.releases) if saved else []
        self._asked = 0
        self.unplanned = 1 - RESERVE
        """The share of the budget that the plan has yet to use."""
        self._offers = federation.offers()
        self._left = 1 - max(offer.spent for offer in self._offers.values())
        self._saved_at = self._left

    def deviation(self, share: float, sensitivity: float = 1) -> float:
        """Of the noise in a total that gets this share of the budget."""
        job, sites = self._job, len(self.federation.nodes)
        return math.sqrt(sites) * site_deviation(sensitivity, share * job.rho, sites, job.colluders)

    def ask(self, question: PrivateQuestion) -> Release:
        """The noisy total. If answers were lost, all later ones get less than their planned share."""
        if self._asked == len(self._known):
            self._known.append(self._ask_afresh(question))
            if self._checkpoint and self._saved_at - self._left > RESERVE:
                self._checkpoint.save(Released(releases=tuple(self._known)))
                self._saved_at = self._left
        self._asked += 1
        self.unplanned -= question.share
        return self._known[self._asked - 1]

    def _ask_afresh(self, planned: PrivateQuestion) -> Release:
        of_plan = min(1, self._left / (self.unplanned + RESERVE))
        if of_plan < _LEAST_OF_PLAN:
            raise FedfraudError(
                "the job has spent most of its `epsilon` on answers that were lost; submit it again"
            )
        question = planned.model_copy(update={"share": planned.share * of_plan})
        (segment,) = question.layout(self.federation.scope).segments
        total = self.federation.sum(question)[segment.name]
        if (offers := self.federation.offers()) is not self._offers:  # The job was opened again on the way.
            self._offers, self._left = offers, 1 - max(offer.spent for offer in offers.values())
        self._left -= question.share
        return Release(total=total, deviation=self.deviation(question.share, segment.sensitivity))
