"""The Flower ServerApp: it runs one job on whichever Grid it is given."""

from collections.abc import Callable

from flwr.app import Context, RecordDict
from flwr.serverapp import Grid, ServerApp

from fedfraud_server.runtime.outcome import Outcome
from fedfraud_server.training import Task, train


def server_app(
    find_task: Callable[[Grid, Context], Task], on_done: Callable[[Outcome, Context], None]
) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        on_done(train(grid, find_task(grid, context)), context)

    return app


def run_task(grid: Grid, task: Task) -> Outcome:
    """Run the app on one of our own Grids."""
    outcomes: list[Outcome] = []
    app = server_app(lambda grid, context: task, lambda outcome, context: outcomes.append(outcome))
    app(grid, Context(0, 0, {}, RecordDict(), {}))
    return outcomes[0]
