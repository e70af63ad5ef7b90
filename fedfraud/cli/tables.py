"""The tables that commands print."""

from collections import Counter
from collections.abc import Iterable

from fedfraud.cli.display import show_table
from fedfraud_client.audit import AuditLog
from fedfraud_client.data.pii_screening import Verdict
from fedfraud_client.policy import Policy
from fedfraud_common.features.columns import Kind
from fedfraud_server.service.status import JobStatus, Status

_TREATMENT = {
    Kind.NUMBER: "number",
    Kind.CATEGORY: "category",
    Kind.TIME: "time: its hour and weekday",
    Kind.EMPTY: "empty here",
}


def show_columns(verdicts: Iterable[Verdict], policy: Policy) -> None:
    def treatment(verdict: Verdict) -> str:
        if policy.listed(verdict.name):
            doubt = f", though it looks like {verdict.withheld_as}" if verdict.withheld_as else ""
            return _TREATMENT[verdict.kind] + doubt
        reason = f": looks like {verdict.withheld_as}" if verdict.withheld_as else ""
        return f"left out{reason}" + ("; may group rows here" if verdict.name in policy.keys else "")

    show_table(["Column", "Treated as"], ([verdict.name, treatment(verdict)] for verdict in verdicts))


def show_audit(log: AuditLog, job: str | None, as_json: bool) -> None:
    replies: Counter[tuple[str, str]] = Counter()
    sizes: Counter[tuple[str, str]] = Counter()
    entries, head = 0, None
    for entry, head in log.verified():  # noqa: B007 - the last hash is shown below
        entries += 1
        if job not in (None, entry.job):
            continue
        if as_json:
            print(entry.model_dump_json())
        elif job:
            print(f"{entry.time}  {' + '.join(entry.asked)}  ->  {entry.reply}, {entry.reply_bytes:,} bytes")
        replies[key := (entry.job or "(between jobs)", entry.reply)] += 1
        sizes[key] += entry.reply_bytes
    if not as_json:
        show_table(
            ["Job", "What left", "Replies", "Bytes"],
            ([*key, f"{replies[key]:,}", f"{sizes[key]:,}"] for key in replies),
        )
        print(
            f"\nThe chain of {entries:,} entries is whole. Its last hash is {head}."
            if head
            else "\nThe log is empty."
        )


def show_jobs(jobs: Iterable[JobStatus]) -> None:
    rows = ([job.id, job.model, job.state, job.submitted, job.problem.partition("\n")[0]] for job in jobs)
    show_table(["Job", "Model", "State", "Submitted", "Problem"], rows)


def show_status(status: Status) -> None:
    print(f"The coordinator at {status.address} is {'running' if status.running else 'not running'}.")
    print(f"Its certificate expires on {status.certificate_expires}.\n")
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
