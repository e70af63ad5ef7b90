"""The tables that commands print."""

from collections.abc import Iterable

from fedfraud.cli.display import printable, show_table
from fedfraud_client.data.pii_screening import Verdict
from fedfraud_client.settings import SiteSettings
from fedfraud_common.features.columns import Kind, column_key
from fedfraud_common.metrics.curves import shown
from fedfraud_server.service.status import JobStatus, Status

_TREATMENT = {
    Kind.NUMBER: "number",
    Kind.CATEGORY: "category",
    Kind.TIME: "time: its hour and weekday",
    Kind.EMPTY: "empty here",
}


def show_columns(verdicts: Iterable[Verdict], policy: SiteSettings, label: str | None) -> None:
    def treatment(verdict: Verdict) -> str:
        if policy.listed(verdict.name):
            if label and column_key(label) == column_key(verdict.name):
                return "the label"
            doubt = f", though it looks like {verdict.looks_like}" if verdict.looks_like else ""
            return _TREATMENT[verdict.kind] + doubt
        reason = f": looks like {verdict.withheld_as}" if verdict.withheld_as else ""
        return f"left out{reason}" + ("; may group rows here" if verdict.name in policy.keys else "")

    show_table(["Column", "Treated as"], ([verdict.name, treatment(verdict)] for verdict in verdicts))
    if said := policy.describe():
        print(printable(f"\nRead with {said}."))


def show_jobs(jobs: Iterable[JobStatus]) -> None:
    rows = (
        [
            *(job.id, job.model, job.state, job.label, str(job.sites or "")),
            "" if job.average_precision is None else shown(job.average_precision),
            *(job.submitted, job.problem.partition("\n")[0]),
        ]
        for job in jobs
    )
    show_table(["Job", "Model", "State", "Label", "Sites", "Average precision", "Submitted", "Problem"], rows)


def show_status(status: Status) -> None:
    print(f"The coordinator at {status.address} is {'running' if status.running else 'not running'}.")
    if status.stalled:
        print(printable(f"The federation is stalled: {status.stalled}."))
    print(f"Its certificate expires on {status.certificate_expires}.")
    print(f"The authority's fingerprint is {status.authority}.")
    print(
        f"The roster's fingerprint is {status.roster}.\n" if status.roster else "No site is approved yet.\n"
    )
    trust = {True: "yes", False: "not yet", None: "not asked yet"}
    rows = (
        [
            site.name,
            "yes" if site.connected else "no",
            site.last_seen or "never",
            site.certificate_expires,
            trust[site.trusts_roster],
            site.key,
        ]
        for site in status.sites
    )
    show_table(["Site", "Connected", "Last seen", "Certificate expires", "Trusts the roster", "Key"], rows)
    print()
    show_jobs(status.jobs)
