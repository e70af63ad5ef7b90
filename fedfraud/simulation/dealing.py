"""Reading a simulation's table once, and dealing its rows out to the sites."""

from dataclasses import replace

import numpy as np

from fedfraud.simulation import partitions
from fedfraud.simulation.sites import Share
from fedfraud_client.data.edges import read_ids
from fedfraud_client.data.guessing import settle
from fedfraud_client.data.source import SiteData
from fedfraud_client.data.table import Table
from fedfraud_client.training.payments import payment_kinds
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind, column_key
from fedfraud_common.features.contract import Contract
from fedfraud_common.features.graph import Graph
from fedfraud_common.job import Job
from fedfraud_common.limits import MAX_SITES
from fedfraud_server.preparation.column_agreement import agree_columns
from fedfraud_server.runtime.progress import Progress

DEFAULT_SITES = 5


def read_rows(source: SiteData, job: Job, progress: Progress) -> Share:
    """The rows to deal out: all of them for a graph or for history, and otherwise those with a label."""
    contract, kinds = _choose_columns(source.table, job, progress)
    columns = source.under(contract).read(kinds, job.labelling)
    for warning in source.table.warnings:
        progress.warn(warning)
    graph = source.graph(str(job.id)) if job.needs_graph else None
    rows = np.flatnonzero((columns[job.label] >= 0) | job.needs_graph | job.history)
    return Share(columns, kinds, rows, graph, contract)


def _choose_columns(table: Table, job: Job, progress: Progress) -> tuple[Contract, dict[str, Kind]]:
    """What `client init` would list, and whatever else the job names, as the sites would agree on it."""
    for name in job.named_columns:
        if not (job.recipe and column_key(name) in job.recipe.columns):
            table.require(name)
    table = table.under(Contract(kinds=dict.fromkeys(job.categorical, "category")))
    unread = [name for name in job.named_columns if column_key(name) not in job.required_columns]
    contract, verdicts = settle(table, job.required_columns.values(), job.time, job.label, unread)
    for verdict in verdicts:
        if verdict.withheld_as and column_key(verdict.name) not in map(column_key, unread):
            progress.note(f"Left out {verdict.name!r}, which looks like {verdict.withheld_as}")
    for kind, plural in (("time", "times"), ("category", "categories")):
        if names := [name for name, said in contract.kinds.items() if said == kind]:
            progress.note(f"Reading {', '.join(map(repr, names))} as {plural}")
    if said := contract.describe():
        progress.note(f"Reading with {said}")
    listed = {verdict.name: verdict.kind for verdict in verdicts if not verdict.withheld_as}
    kinds = agree_columns(job, {table.origin: listed})
    keys = payment_kinds(job.recipe, job.id) if job.recipe else {}
    return contract.about(kinds), kinds | keys | ({job.entity: Kind.IDENTITY} if job.entity else {})


def deal_out(
    table: Table, everything: Share, partition: str, sites: int | None, job: Job
) -> dict[str, Share]:
    names: list[str] = []
    if partition.startswith("by:"):
        column = table.require(partition.removeprefix("by:"))
        (keys,) = read_ids(table, column)
        owners, names = partitions.by_value(keys.take(everything.rows), sites)
    elif partition == "community":
        if everything.whole_graph is None:
            raise FedfraudError("the community partition needs --edges")
        owners = partitions.communities(everything.whole_graph, sites or DEFAULT_SITES, job.seed)
    else:
        kinds = {
            name: kind
            for name, kind in everything.kinds.items()
            if partition == "kmeans" or kind is Kind.LABEL
        }
        cards = everything.columns[job.entity][everything.rows] if job.entity else None
        owners = partitions.deal(
            partition, everything.read(kinds), kinds, sites or DEFAULT_SITES, job.seed, cards
        )
    present = np.unique(owners)
    if len(present) > MAX_SITES:
        raise FedfraudError(
            f"{partition} gives {len(present):,} sites, and the limit is {MAX_SITES}; give --sites"
        )
    digits = len(str(len(present)))
    names = names or [f"site-{number:0{digits}}" for number in range(1, len(present) + 1)]
    return {
        name: replace(everything, rows=everything.rows[owners == owner])
        for name, owner in zip(names, present, strict=True)
    }


def report_split_cards(shares: dict[str, Share], entity: str, progress: Progress) -> None:
    held = np.concatenate([np.unique(share.columns[entity][share.rows]) for share in shares.values()])
    if split := int((np.unique(held[held > 0], return_counts=True)[1] > 1).sum()):
        progress.warn(
            f"{split:,} cards have rows at several sites, each of which sees only part of their history"
        )


def report_dropped(graph: Graph, shares: dict[str, Share], progress: Progress) -> None:
    owners = np.empty(graph.nodes, np.int16)
    for number, share in enumerate(shares.values()):
        owners[share.rows] = number
    between = int((owners.repeat(graph.degrees) != owners[graph.neighbours]).sum()) // 2
    progress.note(f"Dropped {between:,} of {graph.edges:,} edges, which run between sites")
    if graph.outside_edges:
        progress.note(f"Dropped {graph.outside_edges:,} edges with an end outside the node table")
