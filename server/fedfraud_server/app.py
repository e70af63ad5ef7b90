"""The Flower ServerApp: it runs one job on whichever Grid it is given."""

from collections.abc import Callable
from dataclasses import dataclass

from flwr.app import Context, RecordDict
from flwr.serverapp import Grid, ServerApp

from fedfraud_common.job import AnyJob
from fedfraud_common.roster import Roster
from fedfraud_server.federation import Federation
from fedfraud_server.outcome import Outcome
from fedfraud_server.progress import Progress
from fedfraud_server.training import train


@dataclass(frozen=True)
class Task:
    job_id: str
    job: AnyJob
    roster: Roster
    progress: Progress


def server_app(
    find_task: Callable[[Grid, Context], Task], on_done: Callable[[Outcome, Context], None]
) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        task = find_task(grid, context)
        federation = Federation(grid, task.job_id, task.job, task.roster, task.progress)
        try:
            outcome = train(federation, task.job_id, task.job, task.progress)
        except Exception:
            federation.abandon()
            raise
        on_done(outcome, context)

    return app


def run_task(grid: Grid, task: Task) -> Outcome:
    """Run the app on one of our own Grids."""
    outcomes: list[Outcome] = []
    app = server_app(lambda grid, context: task, lambda outcome, context: outcomes.append(outcome))
    app(grid, Context(0, 0, {}, RecordDict(), {}))
    return outcomes[0]
