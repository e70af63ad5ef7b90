"""The ServerApp and ClientApp for Flower's own runtime: a SuperLink with SuperNodes, or Ray.

deploy/flower holds the app that `flwr run` takes, and docs/flower.md says how to use it.
"""

import logging
import time
from functools import cache, partial
from pathlib import Path

from flwr.app import Context
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from fedfraud import overwriting
from fedfraud.reports import publish
from fedfraud.site_service import write_report
from fedfraud_client.folder import LOG, SiteFolder
from fedfraud_client.transport.app import forgetful_client_app
from fedfraud_common import files
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import make_job
from fedfraud_common.secagg.roster import Roster
from fedfraud_server.app import server_app
from fedfraud_server.runtime.outcome import Outcome
from fedfraud_server.runtime.progress import Event, Progress
from fedfraud_server.secagg import preflight
from fedfraud_server.service.job_queue import new_job_id
from fedfraud_server.training import Task


def _find_task(grid: Grid, context: Context) -> Task:
    """The roster is whoever is connected once there are `sites` nodes. Each site pins it, as ever."""
    config = context.run_config
    job, wanted = make_job(files.read_toml(Path(str(config["job"])))), int(config["sites"])
    overwriting.check_folder(Path(str(config["out"])), overwriting.JOB_RESULTS)
    give_up = time.monotonic() + job.deadline
    while len(nodes := list(grid.get_node_ids())) < wanted and time.monotonic() < give_up:
        time.sleep(0.5)
    sites = preflight.greet(grid, nodes, None, job.deadline)
    ids = {site.name: node for node, site in sites.items()}
    if not len(ids) == len(nodes) == wanted:
        raise FedfraudError(
            f"expected {wanted} sites; of {len(nodes)} nodes, these are sites: {', '.join(ids)}"
        )
    roster = Roster(keys={site.name: site.key for site in sites.values()})
    return Task(new_job_id(), job, roster, Progress(_print), nodes={name: ids[name] for name in roster.names})


def _print(event: Event) -> None:
    print(f"{event.done}/{event.total} {event.text}" if event.kind == "round" else event.text, flush=True)


def _publish(outcome: Outcome, context: Context) -> None:
    out = Path(str(context.run_config["out"]))
    publish(outcome, out)
    print(f"The model and its report are in {out}", flush=True)


def _open_site(context: Context) -> SiteFolder:
    """A SuperNode names its own folder. A Ray node has only a number, and takes one of `site-folders`."""
    if "site" in context.node_config:
        return _logging_site(Path(str(context.node_config["site"])))
    place = int(context.node_config["partition-id"])
    return _logging_site(
        sorted(Path(str(context.run_config["site-folders"])).glob("*/site.toml"))[place].parent
    )


@cache
def _logging_site(path: Path) -> SiteFolder:
    """Flower may stream a node's output to whoever started the run, so details go only to the site's file."""
    site = SiteFolder(path)
    site.on_model = partial(write_report, site)
    (path / LOG).touch(0o600)
    handler = logging.FileHandler(path / LOG, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    site.log.addHandler(handler)
    site.log.setLevel(logging.INFO)
    site.log.propagate = False
    return site


def make_server_app() -> ServerApp:
    return server_app(_find_task, _publish)


def make_client_app() -> ClientApp:
    return forgetful_client_app(_open_site)
