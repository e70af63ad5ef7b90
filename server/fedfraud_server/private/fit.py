"""A job with `epsilon`, from the sites' columns to the counts of the finished model's scores."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fedfraud_common.arrays import Array, Ints
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind
from fedfraud_common.features.schema import DAY
from fedfraud_common.features.signals import as_day
from fedfraud_common.job import Job
from fedfraud_common.metrics.drift import Shares
from fedfraud_common.predictors import AnyPredictor
from fedfraud_common.protocol.questions import KeepPredictor, SplitRows, Totals, UseSchema
from fedfraud_server.preparation.column_agreement import inputs_of
from fedfraud_server.preparation.prepare import Prepared, open_columns
from fedfraud_server.private import boost, descent, scores
from fedfraud_server.private.lesson import Lesson
from fedfraud_server.private.preparation import count_rows, describe_features
from fedfraud_server.private.releases import Releases
from fedfraud_server.runtime.checkpoint import CheckpointFile
from fedfraud_server.runtime.fitted import Fitted
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.runtime.run import Trained
from fedfraud_server.secagg.federation import Federation

LEARNERS: dict[str, Callable[[Any, Lesson, float], AnyPredictor]] = {
    "boost": boost.train,
    "logistic": descent.train_logistic,
    "cnn": descent.train_cnn,
}
"""Each takes its own model's subclass of `Job`, and the share of the budget that it may spend."""

_FAINT_SIGNAL = 20


def fit_privately(
    federation: Federation, job: Job, progress: Progress, checkpoint: CheckpointFile | None
) -> Fitted:
    kinds = open_columns(federation, job, progress)
    federation.tell(_split(job, kinds))
    releases = Releases(federation, job, checkpoint)
    counts = count_rows(releases, job)
    inputs = inputs_of(job, kinds)
    features = describe_features(releases, inputs, counts)
    schema, lesson = features.schema, Lesson(releases, counts, features, progress)
    if unused := sorted({each.column for each in inputs} - {each.column for each in schema.features}):
        progress.note(f"Left out as constant, or as lost in the noise: {', '.join(unused)}")
    progress.note(
        f"Training at ε = {job.epsilon:g} for each {job.privacy_unit}, on about {counts.rows:,} rows with "
        f"{counts.frauds:,} frauds, and {len(schema.features)} features"
    )
    if lesson.signal(1) < _FAINT_SIGNAL:
        progress.warn(
            f"So few frauds hardly show through the noise of ε = {job.epsilon:g}; expect a poor model"
        )
    federation.tell(UseSchema(agreed=schema, rows=counts.rows, frauds=counts.frauds))

    predictor = LEARNERS[job.model](job, lesson, releases.unplanned - scores.SHARE)
    federation.tell(KeepPredictor(predictor=predictor))
    scored, bands = scores.count_scores(lesson, "validation" if job.validation else "training")
    progress.warn(
        "A private job's figures are noisy, beyond any interval shown; measure the model on your own rows"
    )
    held_out = scored.sum(axis=1).tolist() if job.validation else (0, 0)
    period = (str(job.train_from), str(job.train_until)) if job.train_from and job.train_until else None
    shares = tuple(_shares(each, first_apart=True) for each in features.bin_counts)
    return Fitted(
        Prepared(schema, Totals(counts.legitimate, counts.frauds, *held_out), shares, period),
        Trained(predictor, (), 0),
        scored,
        _score_shares(scored, bands),
        calibrates=True,  # ε itself bounds how much better the model can do on its training rows.
        useful_columns={},
    )


def _split(job: Job, kinds: dict[str, Kind]) -> SplitRows:
    """By the job's own dates and a random share, since a cutoff from the rows would cost budget."""
    if job.has_window and kinds[str(job.time)] is not Kind.TIME:
        raise FedfraudError(f"a training window needs dates in the job's `time`, column {job.time!r}")
    return SplitRows(
        share=job.validation,
        train_from=as_day(job.train_from) * DAY if job.train_from else None,
        train_before=(as_day(job.train_until) + 1) * DAY if job.train_until else None,
    )


def _shares(counts: Array, *, first_apart: bool) -> Shares:
    return Shares.of_counts(counts.round().astype(np.int64), first_apart=first_apart)


def _score_shares(scored: Ints, bands: Ints) -> Shares:
    """Cut only where bands meet, since nothing was counted inside one."""
    shares = _shares(np.add.reduceat(scored.sum(axis=0), np.r_[0, bands]), first_apart=False)
    return shares.model_copy(update={"starts": tuple(int(bands[start - 1]) for start in shares.starts)})
