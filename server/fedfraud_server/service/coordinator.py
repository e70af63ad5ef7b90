"""The running coordinator: it holds the sites' streams open and works through the queue."""

import logging
import math
import sqlite3
import time
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from fedfraud_common.errors import Code, FedfraudError
from fedfraud_common.heartbeat import Heartbeat
from fedfraud_common.protocol import flower
from fedfraud_common.secagg.roster import Roster
from fedfraud_server.grids.base import InterruptedJobError
from fedfraud_server.grids.grpc_grid import GrpcGrid
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.secagg import preflight
from fedfraud_server.secagg.federation import DeadlineError
from fedfraud_server.service.folder import CoordinatorFolder
from fedfraud_server.service.job_queue import JobQueue, JobState, QueuedJob
from fedfraud_server.service.job_runner import JobRunner, is_only
from fedfraud_server.service.outbox import Outbox

log = logging.getLogger("fedfraud.coordinator")

_POLL_SECONDS = 0.02
_WATCH_SECONDS = 0.25
_GREETING_SECONDS = 3
_SECONDS_BETWEEN_CATCH_UPS = 10


class Coordinator:
    def __init__(self, folder: CoordinatorFolder) -> None:
        self._folder = folder
        self._grid = GrpcGrid(folder)
        self._outbox = Outbox(folder.path)
        self._catch_up_at = 0.0
        self._stopping = False
        self._runner: JobRunner | None = None
        self._current: tuple[str, Roster] | None = None
        self._greeted: dict[str, tuple[int, Roster]] = {}
        self._roster: Roster | None = None

    def stop(self) -> None:
        """Safe in a signal handler: it takes no lock."""
        self._stopping = True

    def serve(self) -> None:
        """Until stopped. A job that is cut off goes on from its checkpoint at the next start."""
        with (
            JobQueue(self._folder.path) as queue,
            queue.serving(),
            self._grid,
            ThreadPoolExecutor(1, "fedfraud-watcher") as beside,
        ):
            log.info("Listening on %s", self._folder.settings.listen)
            watcher = beside.submit(self._watch)
            watcher.add_done_callback(self._end)
            try:
                while not self._stopping:
                    with suppress(InterruptedJobError):
                        self._greet(queue)
                        if queued := queue.next():
                            self._run(queue, queued)
                        else:
                            time.sleep(_POLL_SECONDS)
            finally:
                self.stop()
            watcher.result()
        log.info("Stopped")

    def _end(self, _watcher: Future[None]) -> None:
        """However the watcher ends, the coordinator must: without it a revoked site would stay."""
        self.stop()
        self._grid.interrupt()

    def _watch(self) -> None:
        """Beside the job: drop revoked sites, note who is here, and interrupt a job that must not go on."""
        with JobQueue(self._folder.path) as queue, Heartbeat(self._folder.path) as heartbeat:
            while not self._stopping:
                try:
                    self._roster = roster = self._folder.current_roster()
                    members = roster.keys if roster else {}
                    self._grid.drop_all_but(members)
                    if current := self._current:
                        cancelled = queue.get(current[0]).state is JobState.CANCELLED
                        if cancelled or not current[1].keys.items() <= members.items():
                            self._grid.interrupt()
                        if runner := self._runner:
                            queue.note_hindrance(current[0], runner.hindrance())
                    queue.note_presence(list(self._grid.connections()))
                    heartbeat.beat()
                except (FedfraudError, OSError, sqlite3.Error) as error:
                    log.error("Cannot use the coordinator's folder: %s", error)
                    time.sleep(2)
                time.sleep(_WATCH_SECONDS)

    def _greet(self, queue: JobQueue) -> None:
        """Show the roster to each site that has not seen it, and hand it what it has missed."""
        if (roster := self._roster) is None:
            return
        wanted = {name: (serial, roster) for name, serial in self._grid.connections().items()}
        fresh = {flower.node_id(name): name for name in wanted if self._greeted.get(name) != wanted[name]}
        self._greeted = wanted
        if fresh:
            for node, introduction in preflight.greet(self._grid, fresh, roster, _GREETING_SECONDS).items():
                queue.note_trust(fresh[node], roster, introduction.trusts)
        if fresh or time.monotonic() >= self._catch_up_at:
            self._catch_up(queue, roster, wanted)

    def _catch_up(self, queue: JobQueue, roster: Roster, connected: Collection[str]) -> None:
        self._catch_up_at = math.inf
        try:
            if self._outbox.catch_up(self._grid, roster, connected, queue.is_done):
                self._catch_up_at = time.monotonic() + _SECONDS_BETWEEN_CATCH_UPS
        except (FedfraudError, OSError) as error:
            log.error("Cannot hand over what sites have missed: %r", error)

    def _run(self, queue: JobQueue, queued: QueuedJob) -> None:
        log.info("Job %s starts", queued.id)
        try:
            roster = self._folder.roster()
            self._current = (queued.id, roster)
            queue.mark(queued.id, JobState.RUNNING)
            if queued.dry_run:
                self._check(queue, queued, roster)
            else:
                self._train(queue, queued, roster)
        except InterruptedJobError:
            log.info("Job %s was interrupted", queued.id)
        except Exception as error:  # No job may take the coordinator down.
            expected = isinstance(error, FedfraudError | OSError)
            state = JobState.PAUSED if _can_wait(error) else JobState.FAILED
            log.error("Job %s %s: %s", queued.id, state, error, exc_info=not expected)
            queue.mark(queued.id, state, str(error) if expected else f"unexpected failure: {error!r}")
        else:
            log.info("Job %s is done", queued.id)
            queue.mark(queued.id, JobState.DONE)
        finally:
            self._current = self._runner = None

    def _check(self, queue: JobQueue, queued: QueuedJob, roster: Roster) -> None:
        nodes = {name: flower.node_id(name) for name in roster.names}
        progress = Progress(lambda event: queue.report(queued.id, event))
        if problems := preflight.dry_run(self._grid, queued.job, roster, nodes, progress):
            raise FedfraudError("\n".join(problems))

    def _train(self, queue: JobQueue, queued: QueuedJob, roster: Roster) -> None:
        self._runner = runner = JobRunner(self._grid, queue, self._outbox, queued, roster)
        runner.run()
        self._catch_up_at = 0
        for name in runner.taking_part.names:
            queue.note_trust(name, roster, True)


def _can_wait(error: Exception) -> bool:
    """Whether the job needs only someone else to act, and then `server resume`."""
    awaited = (Code.ROSTER_CHANGED, Code.NOT_APPROVED, Code.TOO_MANY_ABSENT)
    return is_only(error, *awaited) or isinstance(error, DeadlineError)
