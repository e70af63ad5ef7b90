"""From the sites' listed columns to an agreed schema and a split into training and validation rows."""

from dataclasses import dataclass

import numpy as np

from fedfraud_common.arrays import Bools, Ints
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind
from fedfraud_common.features.schema import Input, Schema
from fedfraud_common.job import Job
from fedfraud_common.limits import MAX_ROWS, MIN_COHORT, MIN_ROWS
from fedfraud_common.metrics.curves import Curve
from fedfraud_common.metrics.drift import Shares
from fedfraud_common.protocol.questions import (
    CountBins,
    CountEdges,
    CountHolders,
    CountRows,
    SplitRows,
    UseSchema,
)
from fedfraud_server.preparation.column_agreement import agree_columns, inputs_of, telling_columns
from fedfraud_server.preparation.quantiles import Census, describe_features, take_census
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.secagg.federation import Federation

_DAY = 86400
_TIME_STEPS = 1000


@dataclass(frozen=True)
class Totals:
    legitimate: int
    frauds: int
    validation_legitimate: int
    validation_frauds: int

    @property
    def rows(self) -> int:
        """Training rows."""
        return self.legitimate + self.frauds

    @property
    def validates(self) -> bool:
        return min(self.validation_frauds, self.validation_legitimate) >= MIN_ROWS


def prepare(
    federation: Federation, job: Job, progress: Progress
) -> tuple[Schema, Totals, tuple[Shares, ...]]:
    """The schema, the row counts, and each feature's rounded shares for telling drift."""
    kinds = _columns(federation, job, progress)
    federation.use_columns(kinds)
    totals = _split(federation, job, kinds, progress)
    if totals.rows > MAX_ROWS:
        raise FedfraudError(f"the sites hold {totals.rows:,} training rows; the limit is {MAX_ROWS:,}")
    if not (totals.frauds and totals.legitimate):
        lacking = "legitimate row" if totals.frauds else "fraud"
        raise FedfraudError(f"no site has a {lacking} to train on; check the job's `label` and `positive`")

    if job.needs_graph:
        nodes, edges, outside = federation.sum(CountEdges())["graph"].tolist()
        progress.note(
            f"The sites hold {nodes:,} nodes and {edges:,} edges; {outside:,} more lead outside their site"
        )
    inputs = inputs_of(job, kinds)
    features = describe_features(federation, inputs, totals.rows, job.bins)
    if not features:
        raise FedfraudError(
            f"no column varies over {MIN_ROWS} rows or more, so there is nothing to learn from"
        )
    if constant := sorted({source.column for source in inputs} - {feature.column for feature in features}):
        progress.note(f"Left out as constant, or as having only rare values: {', '.join(constant)}")
    schema = Schema(features=tuple(features))
    federation.tell(UseSchema(agreed=schema, rows=totals.rows, frauds=totals.frauds))
    progress.note(
        f"Training on {totals.rows:,} rows with {totals.frauds:,} frauds, and {len(features)} features"
    )
    ends = schema.widths.cumsum()
    bins = np.split(federation.sum(CountBins())["rows"], ends[:-1])
    _warn_of_giveaways(schema, bins, progress)
    return schema, totals, tuple(Shares.of_counts(counts.sum(axis=1), first_apart=True) for counts in bins)


def _columns(federation: Federation, job: Job, progress: Progress) -> dict[str, Kind]:
    offers = {name: offer.columns for name, offer in federation.offers().items()}
    kinds = agree_columns(job, offers)
    for name, blank in telling_columns(kinds, offers).items():
        del kinds[name]
        progress.warn(
            f"Left out {name!r}, which is blank at {', '.join(blank)}: "
            f"its totals would be those of fewer than {MIN_COHORT} sites"
        )
    return kinds


def _split(federation: Federation, job: Job, kinds: dict[str, Kind], progress: Progress) -> Totals:
    split, without_validation = SplitRows(share=job.validation), SplitRows()
    if job.time:
        split, without_validation = _periods(federation, job, job.time, kinds[job.time])
        if job.validation and not _enough_sites_hold(federation, split):
            progress.warn(
                f"Fewer than {MIN_COHORT} sites have rows on each side of the validation cutoff, so a random "
                "share validates, which can flatter the metrics. Export the same period at every site"
            )
            split = SplitRows(share=job.validation, train_before=without_validation.train_before)

    def count(split: SplitRows) -> Totals:
        federation.tell(split)
        return Totals(*federation.sum(CountRows())["rows"].ravel().tolist())

    if job.validation:
        totals = count(split)
        if totals.validates and totals.frauds and totals.legitimate:
            return totals
        progress.warn(
            f"Validation needs {MIN_ROWS} frauds and as many legitimate rows, so all rows are trained on"
        )
    return count(without_validation)


def _enough_sites_hold(federation: Federation, split: SplitRows) -> bool:
    """Asked before any row is counted, or the metrics of a lone site with late rows would be known."""
    federation.tell(split)
    return bool(federation.sum(CountHolders())["sites"].min() >= min(MIN_COHORT, len(federation.roster.keys)))


def _periods(federation: Federation, job: Job, column: str, kind: Kind) -> tuple[SplitRows, SplitRows]:
    """The latest rows with known labels validate, a `label_delay` after the last that trains."""

    def crowded(census: Census) -> Bools:
        wide: Bools = census.counts > census.rows / _TIME_STEPS
        return wide | (census.ranks[1:] > census.rows - MIN_ROWS)

    (census,) = take_census(
        federation, [Input(column=column, view="instant" if kind is Kind.TIME else "number")], crowded
    )
    if census.rows < 2 * MIN_ROWS:
        raise FedfraudError(f"the job's `time`, column {column!r}, has too few values")
    delay = job.label_delay * (_DAY if kind is Kind.TIME else 1)
    known_until = (
        census.rounded_down(census.quantile(1) - delay) if delay else float(np.finfo(np.float32).max)
    )
    cutoff = census.rounded_down(census.quantile(census.share_below(known_until) * (1 - job.validation)))
    split = SplitRows(train_before=census.rounded_down(cutoff - delay), validate_during=(cutoff, known_until))
    return split, SplitRows(train_before=known_until)


def _warn_of_giveaways(schema: Schema, counts: list[Ints], progress: Progress) -> None:
    for feature, bins in zip(schema.features, counts, strict=True):
        fraud_rates = bins[:, 1] / np.maximum(bins.sum(axis=1), 1)
        curve = Curve.of_counts(bins[np.argsort(fraud_rates)].T)
        if (curve.roc_auc or 0) > 0.995 and (curve.average_precision or 0) > 0.85:
            progress.warn(
                f"Column {feature.name!r} alone all but gives the label. If it is filled in only after "
                "a fraud is known, add it to the job's `ignore`"
            )
