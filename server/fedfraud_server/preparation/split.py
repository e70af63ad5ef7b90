"""Which rows train and which validate, and about how many there are of each."""

import math
from dataclasses import dataclass

from fedfraud_common.arrays import Bools
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind
from fedfraud_common.features.schema import DAY, Input
from fedfraud_common.features.signals import as_date, as_day
from fedfraud_common.job import Job
from fedfraud_common.limits import MIN_COHORT, MIN_ROWS
from fedfraud_common.protocol.questions import CountHolders, CountRows, SplitRows, Totals
from fedfraud_server.preparation.quantiles import Distribution, card_counter, distributions
from fedfraud_server.preparation.window import check_window, window_start
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.secagg.federation import Federation

_TIME_STEPS = 1000
_LEAST_TRAINING_SHARE = 0.25


@dataclass(frozen=True)
class _Timeline:
    """The rows' times in whole units: days, or the units of a time that is no date."""

    times: Distribution
    unit: int
    delay: int
    job: Job

    @property
    def known_until(self) -> int:
        """The first unit whose labels may still change."""
        return math.floor(self.times.quantile(1)) + 1 - self.delay

    @property
    def end(self) -> int | None:
        """The first unit that is too late for the job, if any is."""
        ends = [self.known_until] if self.delay else []
        return min([*ends, as_day(self.job.train_until) + 1] if self.job.train_until else ends, default=None)

    @property
    def start(self) -> int | None:
        return window_start(self.job, self.known_until - 1)

    def _split(self, before: int | None, validate_during: tuple[float, float] | None = None) -> SplitRows:
        start, stop = (None if units is None else units * self.unit for units in (self.start, before))
        return SplitRows(train_from=start, train_before=stop, validate_during=validate_during)

    @property
    def all_known(self) -> SplitRows:
        return self._split(self.end)

    def latest(self, share: float) -> SplitRows | None:
        """The latest known rows validate, a delay after the last that trains; None if too few would train."""
        end = self.known_until if self.end is None else self.end
        outside = 0 if self.start is None else self.times.share_below(self.start)
        training = (self.times.share_below(end) - outside) * (1 - share)
        before = outside + training
        start = math.floor(self.times.quantile(before))
        cutoffs = range(start, min(start + 2, max(end, start + 1)))
        cutoff = min(cutoffs, key=lambda units: abs(self.times.share_below(units) - before))
        if self.times.share_below(cutoff - self.delay) - outside <= _LEAST_TRAINING_SHARE * abs(training):
            return None
        return self._split(
            cutoff - self.delay, (cutoff * self.unit, 2.0**120 if self.end is None else end * self.unit)
        )

    def period(self, split: SplitRows) -> tuple[str, str]:
        end = self.known_until if split.train_before is None else round(split.train_before / self.unit)
        start = math.floor(self.times.quantile(0))
        first, last = (
            str(as_date(units) if self.unit == DAY else units)
            for units in (
                start if self.start is None else max(start, self.start),
                min(end, self.known_until) - 1,
            )
        )
        return first, last


def _timeline(federation: Federation, job: Job, column: str, kind: Kind) -> _Timeline:
    def crowded(times: Distribution) -> Bools:
        at_an_end = (times.ranks[:-1] < times.least) | (times.ranks[1:] > times.total - times.least)
        return (times.counts > times.total / _TIME_STEPS) | at_an_end

    source = Input(column=column, view="instant" if kind is Kind.TIME else "number")
    (times,) = distributions(card_counter(federation), [source], crowded)
    if not times.total:
        raise FedfraudError(f"the job's `time`, column {column!r}, has too few values")
    return _Timeline(times, DAY if kind is Kind.TIME else 1, math.ceil(job.label_delay), job)


def split_rows(
    federation: Federation, job: Job, kinds: dict[str, Kind], progress: Progress
) -> tuple[Totals, tuple[str, str] | None]:
    """Tell the sites the split. Return its totals, and with `time` the training rows' period."""
    timeline = _timeline(federation, job, job.time, kinds[job.time]) if job.time else None
    if timeline and timeline.unit == DAY:
        check_window(federation, job, timeline.known_until - 1 + timeline.delay, progress)
    unvalidated = timeline.all_known if timeline else SplitRows()
    split = unvalidated.model_copy(update={"share": job.validation})
    if timeline and job.validation:
        split = _by_time(federation, job, timeline.latest(job.validation), progress) or split

    def count(split: SplitRows) -> tuple[Totals, tuple[str, str] | None]:
        federation.tell(split)
        return Totals.of(federation.sum(CountRows()), split), timeline.period(split) if timeline else None

    if job.validation:
        totals, period = count(split)
        if totals.validates and totals.trains:
            return totals, period
        progress.warn(
            f"Validation needs {MIN_ROWS} frauds and as many legitimate rows, so all rows are trained on"
        )
    return count(unvalidated)


def _by_time(
    federation: Federation, job: Job, split: SplitRows | None, progress: Progress
) -> SplitRows | None:
    """Holders are counted before any row is, or the metrics of a lone site with late rows would be known."""
    if split is None and job.entity and job.has_window:
        progress.note("The window is too short for a gap of `label_delay`, so a share of the cards validates")
        return None
    if split is None:
        progress.warn(
            "The rows span too short a time to validate on the latest, so a random share validates, "
            "which can flatter the metrics"
        )
        return None
    federation.tell(split)
    if federation.sum(CountHolders())["sites"].min() >= min(MIN_COHORT, len(federation.roster.keys)):
        return split
    progress.warn(
        f"Fewer than {MIN_COHORT} sites have rows on each side of the validation cutoff, so a random "
        "share validates, which can flatter the metrics. Export the same period at every site"
    )
    return None
