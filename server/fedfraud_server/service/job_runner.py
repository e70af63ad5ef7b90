"""One queued job on the coordinator's Grid: waiting for approval, going on with a quorum, handing over."""

import time
from functools import partial

from fedfraud_common.errors import Code
from fedfraud_common.protocol.messages import Receipt
from fedfraud_common.secagg.roster import Roster
from fedfraud_server.app import run_task
from fedfraud_server.grids.grpc_grid import GrpcGrid
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.secagg.federation import DeadlineError, Federation
from fedfraud_server.secagg.replies import RefusedError, explain
from fedfraud_server.service.job_queue import JobQueue, QueuedJob
from fedfraud_server.service.outbox import Outbox
from fedfraud_server.training import Task, closing, refresh_signals

CHECKPOINT_FILE = "checkpoint"
_POLL_SECONDS = 0.05


class JobRunner:
    def __init__(
        self, grid: GrpcGrid, queue: JobQueue, outbox: Outbox, queued: QueuedJob, members: Roster
    ) -> None:
        self._grid = grid
        self._outbox = outbox
        self._id, self._job = queued.id, queued.job
        self._results = queue.results(queued.id)
        self._progress = Progress(partial(queue.report, queued.id))
        self._members = members
        self.taking_part = members
        self._unapproved: list[str] = []

    def hindrance(self) -> str:
        """What the job is waiting for, or nothing if it is at work. For another thread."""
        if away := sorted(self.taking_part.keys.keys() - self._grid.connections().keys()):
            return f"waiting for {', '.join(away)} to connect"
        return f"waiting for {', '.join(self._unapproved)} to approve" if self._unapproved else ""

    def run(self) -> None:
        while self._id not in self._outbox.deliveries():  # It is there once the model is trained.
            connections = self._grid.connections()
            try:
                if self._job.signals_only:
                    refresh_signals(self._grid, self._task())
                    return
                self._train()
            except DeadlineError as error:
                self._go_on_without(error)
            except RefusedError as error:
                if not is_only(error, Code.NOT_APPROVED):
                    raise
                self._await_approval(error, connections)
        self._deliver()
        (self._results / CHECKPOINT_FILE).unlink(missing_ok=True)

    def _task(self) -> Task:
        away = self._members.keys.keys() - self.taking_part.keys.keys()
        self._progress.warnings.clear()
        if away:
            did = "Shared signals" if self._job.signals_only else "Trained"
            self._progress.warn(f"{did} without {', '.join(sorted(away))}, who stayed away")
        return Task(
            self._id,
            self._job,
            self.taking_part,
            self._progress,
            checkpoint=self._results / CHECKPOINT_FILE,
            absent=self._members.among(away) if away else None,
            forward=self._outbox.put_parcels,
            delivers=False,
        )

    def _train(self) -> None:
        outcome = run_task(self._grid, self._task())
        # Before any site has the model, since a site that has it takes no other under this id.
        outcome.save(self._results)
        self._outbox.put(self._id, closing(outcome), self._members, self.taking_part.names)

    def _go_on_without(self, error: DeadlineError) -> None:
        present = (self.taking_part.keys.keys() - error.sites) & self._grid.connections().keys()
        if not self._job.quorum or len(present) < self._job.quorum:
            raise error
        self.taking_part = self._members.among(present)
        self._progress.note(f"{error}, so the job starts afresh among {', '.join(sorted(present))}")

    def _await_approval(self, error: RefusedError, connections: dict[str, int]) -> None:
        """A site dials again once the job is approved there, so nobody is asked twice in vain."""
        give_up, waiting = time.monotonic() + self._job.deadline, sorted(error.problems)
        self._progress.note(f"Waiting for `fedfraud client approve` at {', '.join(waiting)}")
        try:
            while waiting:
                if time.monotonic() > give_up:
                    raise RefusedError({name: error.problems[name] for name in waiting})
                self._unapproved = waiting
                time.sleep(_POLL_SECONDS)
                self._grid.get_node_ids()  # It raises if the job is cancelled.
                now = self._grid.connections()
                waiting = [name for name in waiting if now.get(name) in (None, connections.get(name))]
        finally:
            self._unapproved = []

    def _deliver(self) -> None:
        """The job is done even if a site is lost now: it gets the result when it is back."""
        delivery = self._outbox.deliveries()[self._id]
        self.taking_part = self._members.among(delivery.took_part)
        owed = set(delivery.owed(self._members)).intersection(delivery.took_part)
        federation = Federation(self._grid, self._id, self._job, self.taking_part, self._progress)
        receipts: dict[str, Receipt] = {}
        try:
            for name, receipt in federation.deliver(self._outbox.close(self._id), owed):
                receipts[name] = receipt
        except DeadlineError as error:
            self._progress.note(f"{error}, and will get the model later")
        finally:
            self._outbox.note_receipts(self._id, receipts)


def is_only(error: Exception, *codes: Code) -> bool:
    """Whether sites refused, and each with one of these codes."""
    return isinstance(error, RefusedError) and set(error.problems.values()) <= set(map(explain, codes))
