"""Requests outside a job: a greeting, and a dry run."""

from collections.abc import Iterable, Mapping

from flwr.app import Message
from flwr.serverapp import Grid

from fedfraud_common.errors import Code, FedfraudError
from fedfraud_common.job import AnyJob
from fedfraud_common.protocol import flower
from fedfraud_common.protocol.messages import Findings, Greet, Inspect, Introduction
from fedfraud_common.secagg.roster import Roster
from fedfraud_server.preparation.column_agreement import agree_columns
from fedfraud_server.preparation.prepare import open_columns
from fedfraud_server.preparation.window import early_ends
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.secagg.federation import Federation
from fedfraud_server.secagg.replies import RefusedError, explain, unpack_reply


def ask_each(grid: Grid, nodes: Iterable[int], request: list[bytes], timeout: float) -> dict[int, Message]:
    content = flower.content_of(request)
    replies = grid.send_and_receive([flower.new_message(content, node) for node in nodes], timeout=timeout)
    return {reply.metadata.src_node_id: reply for reply in replies}


def greet(grid: Grid, nodes: Iterable[int], roster: Roster | None, timeout: float) -> dict[int, Introduction]:
    """Who the nodes that answer are, and whether they trust the roster."""
    introductions = {}
    for node, reply in ask_each(grid, nodes, [Greet(roster=roster).pack()], timeout).items():
        try:
            introductions[node] = unpack_reply(Introduction, str(node), reply)
        except RefusedError:
            continue
    return introductions


def dry_run(
    grid: Grid, job: AnyJob, roster: Roster, nodes: Mapping[str, int], progress: Progress | None = None
) -> list[str]:
    """Every problem that would stop the job. If there is none, `progress` hears what it would warn of."""
    progress = progress or Progress()
    if problems := _inspect(grid, job, roster, nodes, progress):
        return problems
    federation = Federation(grid, "dry-run", job, roster, progress, dict(nodes), dry_run=True)
    try:
        if (graph_job := job.with_edges()) and all(offer.has_edges for offer in federation.offers().values()):
            return dry_run(grid, graph_job, roster, nodes, progress)
        open_columns(federation, job, progress)
    except FedfraudError as error:
        return str(error).splitlines()
    finally:
        federation.abandon()
    return []


def _inspect(
    grid: Grid, job: AnyJob, roster: Roster, nodes: Mapping[str, int], progress: Progress
) -> list[str]:
    """Each site checks alone, so that all their problems are found at once."""
    replies = ask_each(grid, nodes.values(), [Inspect(job=job, roster=roster).pack()], job.deadline)
    problems, offers, last_days = [], {}, {}
    for name, node in nodes.items():
        reply = replies.get(node)
        if reply is None or (reply.has_error() and reply.error.code == Code.BEHIND):
            problems.append(f"{name}: is not connected, or does not answer")
            continue
        try:
            findings = unpack_reply(Findings, name, reply)
        except RefusedError as error:
            problems.append(f"{name}: {error.problems[name]}")
            continue
        problems += [f"{name}: {explain(code, column)}" for code, column in findings.problems]
        if findings.cost:
            progress.note(f"{name}: {findings.cost}")
        if findings.columns is not None:
            offers[name] = findings.columns
        if findings.last_day:
            last_days[name] = findings.last_day
    for early in early_ends(job, last_days):
        if job.has_window:
            problems.append(early)
        else:
            progress.warn(early)
    try:
        if offers:
            agree_columns(job, offers)
    except FedfraudError as error:
        problems += str(error).splitlines()
    return problems
