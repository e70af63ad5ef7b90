"""A whole federation on one machine, from one table."""

import copy
import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from flwr.serverapp.strategy import Strategy

from fedfraud import overwriting
from fedfraud.reports import publish
from fedfraud.scoring.derived import doubts_of_signals
from fedfraud.scoring.detector import Detector
from fedfraud.simulation import dealing, holdout
from fedfraud.simulation.comparison import compare_with_others
from fedfraud.simulation.own_tables import BySite, OwnTables, is_by_site
from fedfraud.simulation.sites import own_signals, train_in_process
from fedfraud_client.data.files import Data
from fedfraud_client.data.source import Reading, SiteData, open_table
from fedfraud_common import files
from fedfraud_common.arrays import Doubles
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import instant_of
from fedfraud_common.features.signals import SIGNALS_FILE, SignalTable
from fedfraud_common.job import Job, make_job
from fedfraud_common.limits import MAX_SITES
from fedfraud_server.runtime.headline import headed_by
from fedfraud_server.runtime.outcome import Outcome, Summary
from fedfraud_server.runtime.progress import Event, Progress
from fedfraud_server.runtime.run import OwnStrategy

if TYPE_CHECKING:
    from fedfraud_common.predictors.custom_modules import Builder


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
        return f"<Simulation of {self.metrics.in_brief}>"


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
    everything = dealing.read_rows(source, the_job, progress)
    trial = None
    if test is not None:
        tested = open_table(test, reading).under(everything.contract)
        everything, trial = holdout.from_table(everything, source.table, tested, the_job)
    elif compare:
        everything, trial = holdout.held_out(everything, the_job)

    if isinstance(source, OwnTables):
        shares = source.shares(everything)
    else:
        shares = dealing.deal_out(source.table, everything, partition, sites, the_job)
    if the_job.history:
        dealing.report_split_cards(shares, str(the_job.entity), progress)
    if everything.whole_graph:
        dealing.report_dropped(everything.whole_graph, shares, progress)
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

    name = f"{getattr(module, '__name__', 'module')}-{secrets.token_hex(4)}"
    custom_modules.register(name, module)
    return name


def _check_request(job: Job, sites: int | None, has_edges: bool, strategy: OwnStrategy | None) -> None:
    if sites is not None and not 1 <= sites <= MAX_SITES:
        raise FedfraudError(f"a federation has 1 to {MAX_SITES} sites, not {sites}")
    if has_edges != job.needs_graph:
        raise FedfraudError(f"{job.model} {'does not use' if has_edges else 'needs'} --edges")
    if strategy and not job.takes_strategy:
        raise FedfraudError(f"{job.model} is neither averaged nor merged, so it takes no Flower strategy")
