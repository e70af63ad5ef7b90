"""The running coordinator: it holds the sites' streams open and works through the queue."""

import logging
import sqlite3
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from fedfraud_common.errors import Code, FedfraudError
from fedfraud_common.heartbeat import Heartbeat
from fedfraud_common.protocol import flower
from fedfraud_common.secagg.roster import Roster
from fedfraud_server.app import run_task
from fedfraud_server.grids.base import InterruptedJobError
from fedfraud_server.grids.grpc_grid import GrpcGrid
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.secagg import preflight
from fedfraud_server.secagg.federation import DeadlineError
from fedfraud_server.secagg.replies import RefusedError, explain
from fedfraud_server.service.folder import CoordinatorFolder
from fedfraud_server.service.job_queue import JobQueue, JobState, QueuedJob
from fedfraud_server.training import Task

log = logging.getLogger("fedfraud.coordinator")

CHECKPOINT_FILE = "checkpoint"
_POLL_SECONDS = 0.02
_WATCH_SECONDS = 0.25
_GREETING_SECONDS = 3


class Coordinator:
    def __init__(self, folder: CoordinatorFolder) -> None:
        self._folder = folder
        self._grid = GrpcGrid(folder)
        self._stopping = False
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
                        if queued := queue.next():
                            self._run(queue, queued)
                        else:
                            self._greet(queue)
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
                    queue.note_presence(list(self._grid.connections()))
                    heartbeat.beat()
                except (FedfraudError, OSError, sqlite3.Error) as error:
                    log.error("Cannot use the coordinator's folder: %s", error)
                    time.sleep(2)
                time.sleep(_WATCH_SECONDS)

    def _greet(self, queue: JobQueue) -> None:
        """Show the roster to each site that has not seen it, so that it can be trusted before a job."""
        if (roster := self._roster) is None:
            return
        wanted = {name: (serial, roster) for name, serial in self._grid.connections().items()}
        fresh = {flower.node_id(name): name for name in wanted if self._greeted.get(name) != wanted[name]}
        self._greeted = wanted
        if fresh:
            for node, introduction in preflight.greet(self._grid, fresh, roster, _GREETING_SECONDS).items():
                queue.note_trust(fresh[node], roster, introduction.trusts)

    def _run(self, queue: JobQueue, queued: QueuedJob) -> None:
        log.info("Job %s starts", queued.id)
        try:
            roster = self._folder.roster()
            self._current = (queued.id, roster)
            queue.mark(queued.id, JobState.RUNNING)
            (self._check if queued.dry_run else self._train)(queue, queued, roster)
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
            self._current = None

    def _check(self, queue: JobQueue, queued: QueuedJob, roster: Roster) -> None:
        nodes = {name: flower.node_id(name) for name in roster.names}
        if problems := preflight.dry_run(self._grid, queued.job, roster, nodes):
            raise FedfraudError("\n".join(problems))

    def _train(self, queue: JobQueue, queued: QueuedJob, roster: Roster) -> None:
        results, progress = queue.results(queued.id), Progress(partial(queue.report, queued.id))
        run_task(
            self._grid, Task(queued.id, queued.job, roster, progress, checkpoint=results / CHECKPOINT_FILE)
        ).save(results)
        (results / CHECKPOINT_FILE).unlink(missing_ok=True)
        for name in roster.names:
            queue.note_trust(name, roster, True)


def _can_wait(error: Exception) -> bool:
    """Whether the job needs only someone else to act, and then `server resume`."""
    untrusted = isinstance(error, RefusedError) and set(error.problems.values()) == {
        explain(Code.ROSTER_CHANGED)
    }
    return untrusted or isinstance(error, DeadlineError)
