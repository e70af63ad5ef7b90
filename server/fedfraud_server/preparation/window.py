"""The days that a job trains on, and exports that end before them. Days are counted from 1970."""

import math
from collections.abc import Mapping
from datetime import date

from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.signals import as_date, as_day
from fedfraud_common.job import Job
from fedfraud_common.protocol.questions import EARLY_END_DAYS, CountEarlyEnds
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.secagg.federation import Federation


def window_start(job: Job, last_known: int) -> int | None:
    """The window's first day, given the last one with known labels; None if it has no start."""
    if job.train_days:
        return (as_day(job.train_until) if job.train_until else last_known) + 1 - job.train_days
    return as_day(job.train_from) if job.train_from else None


def _last_needed(job: Job, last_exported: int) -> int:
    return as_day(job.train_until) if job.train_until else last_exported


def check_window(federation: Federation, job: Job, last_exported: int, progress: Progress) -> None:
    """Refuse a window without known labels, and warn of one that some exports do not cover."""
    last_known = last_exported - math.ceil(job.label_delay)
    ends = f"end on about {as_date(last_exported)}" if job.has_window else ""
    if (start := window_start(job, last_known)) is not None and start > last_known:
        delay = (
            f", and its last {job.label_delay:g} days' labels are not yet known" if job.label_delay else ""
        )
        raise FedfraudError(f"the window starts on {as_date(start)}, but the sites' rows {ends}{delay}")
    if job.train_until and job.label_delay and last_known < as_day(job.train_until):
        progress.warn(
            f"The sites' rows {ends}, so labels after {as_date(last_known)} are younger than `label_delay`, "
            "and those days of the window are left out"
        )
    if early := int(federation.sum(CountEarlyEnds(day=_last_needed(job, last_exported)))["sites"]):
        progress.warn(
            f"At {early} of {len(federation.roster.keys)} sites the export ends more than {EARLY_END_DAYS} "
            "days before the job's rows should. A dry run names them"
        )


def early_ends(job: Job, last_days: Mapping[str, date]) -> list[str]:
    """A line for each site whose rows end long before the window does, or without one the others' rows.

    A site tells only the Sunday of the week in which its rows end.
    """
    if not last_days:
        return []
    last_exported = as_day(max(last_days.values())) - 6
    needed = _last_needed(job, last_exported)
    start = window_start(job, last_exported - math.ceil(job.label_delay))
    enough = needed - EARLY_END_DAYS if start is None else max(start, needed - EARLY_END_DAYS)
    return [
        f"{site}: its export ends by {last}, and the job needs rows until "
        f"{as_date(max(needed, enough))}; it should export again"
        for site, last in last_days.items()
        if as_day(last) < enough
    ]
