"""What a site lets out, as its site.toml says. The gate applies it."""

from typing import Literal

from pydantic import Field

from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.columns import column_key
from fedfraud_common.features.roles import Names
from fedfraud_common.job import JOBS, Job, Permission
from fedfraud_common.limits import MIN_COHORT
from fedfraud_common.protocol.messages import Open
from fedfraud_common.secagg.roster import Roster
from fedfraud_common.serialization import Record

_REFUSALS = {
    "signals": Code.SIGNALS_NOT_ALLOWED,
    "local-trees": Code.LOCAL_TREES_NOT_ALLOWED,
    "unmasked-updates": Code.UNMASKED_NOT_ALLOWED,
}


class Policy(Record):
    columns: Names
    keys: Names = ()
    """Unlisted columns that a job may still use, at the site, to group rows, to join edges or for signals."""
    group_size: int = Field(MIN_COHORT, ge=MIN_COHORT)
    min_cohort: int = Field(MIN_COHORT, ge=1)
    absences: int = Field(0, ge=0)
    """None by default, since the totals of two jobs could then differ by one site's."""
    approve: Literal["all", "each"] = "all"
    models: tuple[str, ...] = tuple(JOBS)
    allow: tuple[Permission, ...] = ()
    budget: float | None = Field(None, ge=0.01, le=1000)
    """The ε that all jobs of a period may spend together. With it, only jobs with `epsilon` are taken."""
    colluders: int | None = Field(None, ge=1)
    """The fewest that a job with `epsilon` must allow for."""

    def listed(self, column: str) -> str | None:
        """The list's spelling of a column, if it is on the list."""
        key = column_key(column)
        return next((name for name in self.columns if column_key(name) == key), None)

    def check_opening(self, opening: Open) -> None:
        self.check_job(opening.job)
        present = len(opening.roster.keys)
        self.check_size(present)
        if away := len(opening.members.keys) - present:
            if not opening.job.quorum or present < opening.job.quorum:
                raise SiteError(Code.TOO_MANY_ABSENT, "members are away, and the job's `quorum` is not met")
            if away > self.absences:
                raise SiteError(
                    Code.TOO_MANY_ABSENT, f"{away} members are away; `absences` is {self.absences}"
                )

    def check_job(self, job: Job) -> None:
        if job.model not in self.models:
            raise SiteError(Code.MODEL_NOT_ALLOWED, f"site.toml does not list {job.model!r} under `models`")
        if self.budget and not job.epsilon:
            raise SiteError(Code.NEEDS_EPSILON, "site.toml sets a `budget`, and the job has no `epsilon`")
        if job.epsilon and job.colluders < (self.colluders or 1):
            raise SiteError(Code.TOO_FEW_COLLUDERS, f"site.toml sets `colluders` to {self.colluders}")
        for permission in job.permissions:
            self.require(permission)
        usable = set(map(column_key, (*self.keys, *self.columns)))
        for key in job.key_columns:
            if column_key(key) not in usable:
                raise SiteError(Code.MISSING_KEY, f"site.toml does not list {key!r} under `keys`")

    def require(self, permission: Permission) -> None:
        if permission not in self.allow:
            raise SiteError(_REFUSALS[permission], f'site.toml does not list "{permission}" under `allow`')

    def check_columns(self, columns: list[str]) -> None:
        listed = set(map(column_key, self.columns))
        for column in columns:
            if column_key(column) not in listed:
                raise SiteError(Code.UNLISTED_COLUMN, f"site.toml does not list {column!r} under `columns`")

    def check_cohort(self, cohort: tuple[str, ...], job: Job, roster: Roster) -> None:
        """A cohort short of the whole roster must not let two totals differ by fewer than `min_cohort`."""
        self.check_size(len(cohort))
        if job.group_size != self.group_size:  # Groups that differ from job to job would overlap.
            raise SiteError(
                Code.COHORT_CUTS_GROUP, f"the job's `group_size` is not this site's {self.group_size}"
            )
        if not roster.is_union_of_groups(cohort, job.group_size):
            raise SiteError(Code.COHORT_CUTS_GROUP, f"the cohort {', '.join(cohort)} cuts through a group")
        self.check_size(min(map(len, roster.groups(job.group_size))))

    def check_size(self, sites: int) -> None:
        if sites < self.min_cohort:
            raise SiteError(
                Code.COHORT_TOO_SMALL, f"a sum over {sites} sites; `min_cohort` is {self.min_cohort}"
            )
        if sites == 1:  # Nobody else's mask would cover it.
            self.require("unmasked-updates")
