"""From the sites' listed columns to an agreed schema and a split into training and validation rows."""

from dataclasses import dataclass

import numpy as np

from fedfraud_common.arrays import Doubles
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind
from fedfraud_common.features.schema import Feature, Schema
from fedfraud_common.job import Job
from fedfraud_common.limits import MAX_ROWS, MIN_COHORT, MIN_ROWS
from fedfraud_common.metrics.drift import Shares
from fedfraud_common.protocol.bins import CountBins
from fedfraud_common.protocol.questions import CountEdges, Totals, UseSchema
from fedfraud_server.preparation.categories import describe_categories
from fedfraud_server.preparation.column_agreement import agree_columns, inputs_of, telling_columns
from fedfraud_server.preparation.quantiles import describe_numbers
from fedfraud_server.preparation.signals import share_signals
from fedfraud_server.preparation.site_comparison import compare_sites
from fedfraud_server.preparation.split import split_rows
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.secagg.federation import Federation


@dataclass(frozen=True)
class Prepared:
    schema: Schema
    totals: Totals
    shares: tuple[Shares, ...]
    """Each feature's rounded shares, for telling drift."""
    period: tuple[str, str] | None


def prepare(federation: Federation, job: Job, progress: Progress) -> Prepared:
    kinds = open_columns(federation, job, progress)
    totals, period = split_rows(federation, job, kinds, progress)
    if totals.rows > MAX_ROWS:
        raise FedfraudError(f"the sites hold {totals.rows:,} training rows; the limit is {MAX_ROWS:,}")
    if not totals.trains:
        lacking = "legitimate rows" if totals.frauds >= MIN_ROWS else "frauds"
        raise FedfraudError(
            f"a job needs {MIN_ROWS} {lacking} to train on, and the sites hold fewer; "
            "check the job's `label` and `positive`"
            + (", and its `label_delay`" if job.label_delay else "")
            + (", and its window" if job.has_window else "")
        )
    if job.signals:
        share_signals(federation, progress)
        if not job.label_delay:
            progress.warn(
                "Without a `label_delay`, signals count each fraud as known by the next day. If confirming "
                "one takes longer, the metrics flatter the model"
            )
    if job.needs_graph:
        nodes, edges, outside = federation.sum(CountEdges())["graph"].clip(0)
        progress.note(
            f"The sites hold about {nodes:,.0f} nodes and {edges:,.0f} edges; "
            f"about {outside:,.0f} more lead outside their site"
        )
    schema, shares = _features(federation, job, kinds, progress)
    federation.tell(UseSchema(agreed=schema, rows=totals.rows, frauds=totals.frauds))
    progress.note(
        f"Training on about {totals.rows:,} rows with {totals.frauds:,} frauds, "
        f"and {len(schema.features)} features"
    )
    return Prepared(schema, totals, shares, period)


def open_columns(federation: Federation, job: Job, progress: Progress) -> dict[str, Kind]:
    """Agree on the columns, have the sites read them, and compare them. A dry run goes this far."""
    offers = {name: offer.columns for name, offer in federation.offers().items()}
    kinds = agree_columns(job, offers)
    contracts = {name: offer.contract for name, offer in federation.offers().items()}
    for name, blank in telling_columns(kinds, offers, contracts).items():
        del kinds[name]
        progress.warn(
            f"Left out {name!r}, which is blank at {', '.join(blank)}: "
            f"its totals would be those of fewer than {MIN_COHORT} sites"
        )
    if job.time and kinds[job.time] is Kind.NUMBER:
        progress.note(
            f"The job's `time`, {job.time!r}, is a plain number: it orders the rows, and gives no hour or "
            "weekday unless it is declared a time with a `time_unit`"
        )
    federation.use_columns(kinds)
    if not job.epsilon:  # The votes are exact, so no privacy budget covers them.
        compare_sites(federation, job, kinds, progress)
    return kinds


def _features(
    federation: Federation, job: Job, kinds: dict[str, Kind], progress: Progress
) -> tuple[Schema, tuple[Shares, ...]]:
    inputs = inputs_of(job, kinds)
    found = describe_numbers(federation, [each for each in inputs if each.view != "category"], job.bins)
    found |= describe_categories(federation, [each for each in inputs if each.view == "category"])
    proposed = tuple(found[source] for source in inputs if source in found)
    if not (firm := proposed and _firm(federation, Schema(features=proposed), progress)):
        raise FedfraudError("no column varies over enough rows and sites, so there is nothing to learn from")
    features, rows = zip(*firm, strict=True)
    if unused := sorted({source.column for source in inputs} - {feature.column for feature in features}):
        progress.note(
            f"Left out as constant, or as having only values that are rare or held by fewer than "
            f"{MIN_COHORT} sites: {', '.join(unused)}"
        )
    believed = (np.where(counts >= MIN_ROWS, counts.round(), 0).astype(np.int64) for counts in rows)
    return Schema(features=features), tuple(Shares.of_counts(each, first_apart=True) for each in believed)


def _firm(federation: Federation, proposed: Schema, progress: Progress) -> list[tuple[Feature, Doubles]]:
    """The same sum says which columns most sites find to give the label away."""
    question = CountBins(proposed=proposed)
    total = federation.sum(question)
    *leaks, judges = total["leaks"]
    for feature, votes in zip(proposed.features, leaks, strict=True):
        if votes and 2 * votes >= judges:
            progress.warn(
                f"Column {feature.name!r} alone all but gives the label. If it is filled in only after "
                "a fraud is known, add it to the job's `ignore`"
            )
    return question.firm_features(total)
