"""`client check`: the data, the policy and the connection, before any job."""

from functools import partial

from fedfraud.cli.display import printable
from fedfraud.cli.tables import show_columns
from fedfraud_client.data.pii_screening import screen
from fedfraud_client.dry_run import inspect, listed_kinds
from fedfraud_client.folder import KIT, SiteFolder
from fedfraud_client.transport.diagnostics import Route
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import AnyJob
from fedfraud_server.preparation.column_agreement import agree_columns


def check_site(site: SiteFolder, job: AnyJob | None) -> None:
    """Print each finding, and raise at the end if any was a problem."""
    problems = []
    for check in (
        (_show_policy, partial(_check_job, job=job))
        if job
        else (_show_policy, _check_rows, _check_connection)
    ):
        try:
            check(site)
        except FedfraudError as error:
            problems.append(str(error))
    if problems:
        raise FedfraudError("\n".join(dict.fromkeys(problems)))


def _show_policy(site: SiteFolder) -> None:
    policy, records = site.policy(), site.records()
    show_columns(screen(records.table), policy)
    print("\nWhat may leave: public keys, the listed columns' names and types, and masked sums.")
    print(f"Fewest sites in a sum: {policy.min_cohort}.")
    print(f"Also allowed out: {', '.join(policy.allow) or 'nothing'}.")
    print(f"Models allowed: {', '.join(policy.models)}.\n")
    if absent := [name for name in policy.columns if not records.find(name)]:
        print(printable(f"note: site.toml lists columns that the data lacks: {', '.join(absent)}"))


def _check_rows(site: SiteFolder) -> None:
    records = site.records()
    kinds = listed_kinds(site.policy(), records)
    rows = sum(
        max(map(len, batch.parse(kinds).values()), default=0) for batch in records.table.batches(list(kinds))
    )
    if not rows:
        raise FedfraudError(f"{records.table.origin} has no rows in the listed columns")
    print(f"ok: all {rows:,} rows can be read")


def _check_job(site: SiteFolder, job: AnyJob) -> None:
    columns, problems = inspect(site, site.policy(), job, None)
    found = list(map(str, problems))
    try:
        if columns is not None:
            agree_columns(job, {site.name: columns})
    except FedfraudError as error:
        found.append(str(error))
    if found:
        raise FedfraudError("\n".join(found))
    print(f"ok: this site can take part in the {job.model} job")


def _check_connection(site: SiteFolder) -> None:
    if not (site.path / KIT).exists():
        print("note: this site has not joined a coordinator yet, so there is no connection to test")
        return
    for step in Route.of(site).steps():
        print(f"ok: {step}", flush=True)
    if proposed := site.proposed_changes():
        print(f"note: the roster has changed ({'; '.join(proposed)}); `fedfraud client trust` accepts that")
