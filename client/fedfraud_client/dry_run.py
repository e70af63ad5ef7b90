"""Everything at this site that would stop a job, found without computing any sum."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta

from fedfraud_client.policy import Policy
from fedfraud_client.site import Records, Site
from fedfraud_client.training.prepared_table import LabelledColumns
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.columns import Kind
from fedfraud_common.features.signals import as_date
from fedfraud_common.job import Job
from fedfraud_common.secagg.roster import Roster


def records_for(site: Site, policy: Policy, job: Job) -> Records:
    """With `epsilon` nothing may be guessed, as one row could then change all others, or what is offered."""
    if not job.epsilon:
        return site.records()
    records = site.records().literally()
    for name, kind in job.resolve(listed_kinds(policy, records)).items():
        if kind is Kind.EMPTY and not records.contract.may_lack(name):
            raise SiteError(Code.UNDECLARED_KIND, f"a private job needs `kinds.{name}` in site.toml", name)
    return records


def listed_kinds(policy: Policy, records: Records) -> dict[str, Kind]:
    usable = (name for name in policy.columns if records.contract.kind_of(name) not in ("key", "ignore"))
    return {name: records.kind(name) for name in usable if records.find(name)}


def _sunday_of(day: date) -> date:
    return day + timedelta(7 - day.isoweekday())


def inspect(
    site: Site, policy: Policy, job: Job, roster: Roster | None
) -> tuple[dict[str, Kind] | None, list[SiteError], date | None]:
    """The listed columns, unless the data cannot be opened; the problems; and the rows' last week."""
    problems: list[SiteError] = []

    @contextmanager
    def noting() -> Iterator[None]:
        try:
            yield
        except SiteError as error:
            problems.append(error)

    with noting():
        policy.check_job(job)
    if job.epsilon:
        with noting():
            site.ledger.admit("", job, policy.budget)
    if roster:
        with noting():
            policy.check_size(len(roster.keys))
        with noting():
            site.admit(roster, pin=False)
    columns = last_day = None
    with noting():
        records = records_for(site, policy, job)
        columns = listed_kinds(policy, records)
        kinds = job.resolve(columns)
        if not problems:
            site.check_roles(job, records)
        # No row is read for a job that the policy refuses. Comparing the columns finds a missing role.
        if not problems and kinds.keys() >= set(job.required_columns.values()):
            table = LabelledColumns(records, job, kinds)
            # It has no noise, so no budget covers it, and it waits for an approval as sums do.
            if table.last_day and not job.epsilon and (roster is None or policy.approve == "all"):
                last_day = _sunday_of(as_date(table.last_day))
            if table.is_too_recent and roster is None:  # The coordinator learns this only through a sum.
                raise SiteError(Code.NO_ROWS, "the job's `label_delay` leaves this site no rows to train on")
    return columns, problems, last_day
