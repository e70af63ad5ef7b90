"""The running coordinator: it holds the sites' streams open and works through the queue."""

import logging
import threading
from functools import partial

from fedfraud_common.errors import FedfraudError
from fedfraud_server.app import run_task
from fedfraud_server.folder import CoordinatorFolder
from fedfraud_server.grids.grpc_grid import GrpcGrid
from fedfraud_server.jobs import JobQueue, JobState, QueuedJob
from fedfraud_server.progress import Progress
from fedfraud_server.training import Task

log = logging.getLogger("fedfraud.coordinator")

_POLL_SECONDS = 0.02


def serve(folder: CoordinatorFolder, stopping: threading.Event) -> None:
    with JobQueue(folder.path) as queue, queue.serving(), GrpcGrid(folder) as grid:
        log.info("Listening on %s", folder.settings.listen)
        while not stopping.wait(_POLL_SECONDS):
            if queued := queue.next():
                _run(folder, queue, grid, queued)


def _run(folder: CoordinatorFolder, queue: JobQueue, grid: GrpcGrid, queued: QueuedJob) -> None:
    log.info("Job %s starts", queued.id)
    queue.mark(queued.id, JobState.RUNNING)
    try:
        task = Task(queued.id, queued.job, folder.roster(), Progress(partial(queue.report, queued.id)))
        run_task(grid, task).save(queue.results(queued.id))
    except Exception as error:  # No job may take the coordinator down.
        expected = isinstance(error, FedfraudError | OSError)
        log.error("Job %s failed: %s", queued.id, error, exc_info=not expected)
        queue.mark(queued.id, JobState.FAILED, str(error) if expected else f"unexpected failure: {error!r}")
    else:
        log.info("Job %s is done", queued.id)
        queue.mark(queued.id, JobState.DONE)
