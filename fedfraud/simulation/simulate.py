"""A whole federation on one machine, from one table."""

import copy
import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import pyarrow as pa
from flwr.serverapp.strategy import Strategy

from fedfraud import overwriting
from fedfraud.reports import publish
from fedfraud.scoring.derived import doubts_of_signals
from fedfraud.scoring.detector import Detector
from fedfraud.simulation import holdout, partitions
from fedfraud.simulation.comparison import compare_with_others
from fedfraud.simulation.own_tables import BySite, OwnTables, is_by_site
from fedfraud.simulation.sites import Share, own_signals, train_in_process
from fedfraud_client.data.files import Data
from fedfraud_client.data.guessing import settle
from fedfraud_client.data.source import Reading, SiteData, open_table
from fedfraud_client.data.table import Table
from fedfraud_client.training.payments import payment_kinds
from fedfraud_common import files
from fedfraud_common.arrays import Doubles
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind, column_key, instant_of
from fedfraud_common.features.contract import Contract
from fedfraud_common.features.graph import Graph
from fedfraud_common.features.signals import SIGNALS_FILE, SignalTable
from fedfraud_common.job import Job, make_job
from fedfraud_common.limits import MAX_SITES
from fedfraud_common.metrics.curves import shown
from fedfraud_server.preparation.column_agreement import agree_columns
from fedfraud_server.runtime.headline import headed_by
from fedfraud_server.runtime.outcome import Outcome, Summary
from fedfraud_server.runtime.progress import Event, Progress
from fedfraud_server.runtime.run import OwnStrategy

if TYPE_CHECKING:
    from fedfraud_common.predictors.custom_modules import Builder

DEFAULT_SITES = 5


@dataclass(frozen=True)
class Simulation:
    model: Detector
    metrics: Summary
    """What metrics.json holds."""
    test_scores: Doubles | None = None
    """Of each row of `test`; for a graph, of every node."""
    signals: SignalTable | None = None
    """What each site would hold as signals.fedfraud, if the job names `signals`."""

    def __repr__(self) -> str:
        measured = ""
        if headline := self.metrics.headline:
            measured = f", {headline[0]} average precision {shown(headline[1].average_precision)}"
        return f"<Simulation of {self.metrics.model} at {self.metrics.sites} sites{measured}>"


def simulate(
    data: Data | BySite,
    label: str | None = None,
    *,
    sites: int | None = None,
    partition: str = "iid",
    edges: Data | BySite | None = None,
    test: Data | None = None,
    compare: bool = False,
    job: str | os.PathLike[str] | None = None,
    module: "Builder | None" = None,
    out: str | os.PathLike[str] | None = None,
    on_progress: Callable[[Event], None] = lambda event: None,
    **settings: object,
) -> Simulation:
    """Deal `data` out to sites and train them together, with real masks.

    `data` may instead map each site's name to its own table, and `edges` then likewise.
    `settings` are job keys, such as `model` and `seed`, which override those in the file `job`; or
    `query`, `encoding` and the contract's keys, which say how to read `data` and `test`. `strategy`
    may be a Flower strategy, or a function that runs one on the Grid that it is handed.
    `module` takes the number of inputs and gives a torch module, which `cnn`
    trains in place of its own layers. With `edges`, `test` holds the ids and labels of nodes of `data`.
    `compare` also trains each site alone and all rows pooled; without `test` it holds a fifth out.
    """
    reading = Reading.from_settings(
        {key: settings.pop(key) for key in Reading.model_fields if key in settings}, "data"
    )
    is_own = isinstance(settings.get("strategy"), Strategy) or callable(settings.get("strategy"))
    strategy = cast(OwnStrategy, settings.pop("strategy")) if is_own else None
    unused = copy.deepcopy(strategy) if compare else None  # A strategy keeps state from round to round.
    defaults = {} if edges is None else {"model": "graph-boost"}
    if module is not None:
        defaults, settings = {"model": "cnn"}, settings | {"module": _registered(module)}
    the_job = make_job(
        defaults
        | (files.read_toml(Path(job)) if job else {})
        | settings
        | ({"label": label} if label else {})
    )
    _check_request(the_job, sites, edges is not None, strategy)
    if out is not None:
        overwriting.check_folder(Path(out), overwriting.JOB_RESULTS, job)
        if the_job.signals:
            overwriting.check(Path(out, SIGNALS_FILE), overwriting.SIGNALS)
    progress, source = Progress(on_progress), _open(data, edges, reading, the_job)
    if isinstance(source, OwnTables) and (sites is not None or partition != "iid"):
        raise FedfraudError(
            "each site has its own table, so `sites` and `partition` have nothing to deal out"
        )
    if (labelling := source.table.labelling(the_job.label, the_job.labelling)) != the_job.labelling:
        the_job = the_job.model_copy(update={"negative": labelling.negative})
        progress.note(f"Reading the label {labelling.negative[0]!r} as legitimate")
    everything = read_rows(source, the_job, progress)
    trial = None
    if test is not None:
        tested = open_table(test, reading).under(everything.contract)
        everything, trial = holdout.from_table(everything, source.table, tested, the_job)
    elif compare:
        everything, trial = holdout.held_out(everything, the_job)

    if isinstance(source, OwnTables):
        shares = source.shares(everything)
    else:
        shares = _deal(source.table, everything, partition, sites, the_job)
    if the_job.history:
        _report_split_cards(shares, str(the_job.entity), progress)
    if everything.whole_graph:
        _report_dropped(everything.whole_graph, shares, progress)
    outcome = train_in_process(the_job, shares, progress, strategy)
    summary, scores = outcome.summary, None
    signals = own_signals(the_job, trial.with_all(everything) if trial else everything)
    if trial is not None:
        scores = trial.scores(outcome.model, shares.values(), signals)
        if test is not None and (leak := trial.leak_warning(everything, the_job)):
            progress.warn(leak)
        if signals and trial.columns:
            instants = trial.columns[instant_of(str(the_job.time))]
            for doubt in doubts_of_signals(signals, instants, the_job.label_delay):
                progress.warn(doubt)
        summary = headed_by(summary, "test", trial.measure(outcome.model, scores), progress)
        if compare:
            comparison = compare_with_others(the_job, unused, everything, shares, trial, progress)
            summary = summary.model_copy(update={"comparison": comparison})
    if out is not None:
        publish(Outcome(outcome.model, summary), Path(out))
        if signals:
            signals.save(Path(out, SIGNALS_FILE))
    return Simulation(Detector(outcome.model), summary, scores, signals)


def _open(data: Data | BySite, edges: Data | BySite | None, reading: Reading, job: Job) -> SiteData:
    if is_by_site(data):
        return OwnTables(data, edges, reading, job.ignore)
    return SiteData(cast(Data, data), cast(Data | None, edges), reading)


def _registered(module: "Builder") -> str:
    """Under a name of its own, so that a later module with the same name cannot score this one's model."""
    from fedfraud_common.predictors import custom_modules

    custom_modules.register(name := f"{getattr(module, '__name__', 'module')}-{secrets.token_hex(4)}", module)
    return name


def _check_request(job: Job, sites: int | None, has_edges: bool, strategy: OwnStrategy | None) -> None:
    if sites is not None and not 1 <= sites <= MAX_SITES:
        raise FedfraudError(f"a federation has 1 to {MAX_SITES} sites, not {sites}")
    if has_edges != job.needs_graph:
        raise FedfraudError(f"{job.model} {'does not use' if has_edges else 'needs'} --edges")
    if strategy and not job.takes_strategy:
        raise FedfraudError(f"{job.model} is neither averaged nor merged, so it takes no Flower strategy")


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


def _deal(table: Table, everything: Share, partition: str, sites: int | None, job: Job) -> dict[str, Share]:
    names: list[str] = []
    if partition.startswith("by:"):
        column = table.require(partition.removeprefix("by:"))
        keys = pa.chunked_array([batch.keys(column) for batch in table.batches([column])])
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


def _report_split_cards(shares: dict[str, Share], entity: str, progress: Progress) -> None:
    held = np.concatenate([np.unique(share.columns[entity][share.rows]) for share in shares.values()])
    if split := int((np.unique(held[held > 0], return_counts=True)[1] > 1).sum()):
        progress.warn(
            f"{split:,} cards have rows at several sites, each of which sees only part of their history"
        )


def _report_dropped(graph: Graph, shares: dict[str, Share], progress: Progress) -> None:
    owners = np.empty(graph.nodes, np.int16)
    for number, share in enumerate(shares.values()):
        owners[share.rows] = number
    between = int((owners.repeat(graph.degrees) != owners[graph.neighbours]).sum()) // 2
    progress.note(f"Dropped {between:,} of {graph.edges:,} edges, which run between sites")
    if graph.outside_edges:
        progress.note(f"Dropped {graph.outside_edges:,} edges with an end outside the node table")
