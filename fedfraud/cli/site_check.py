"""`client check`: the data, the policy and the connection, before any job."""

from functools import partial

from fedfraud.cli.display import printable
from fedfraud.cli.kit_check import show_differences
from fedfraud.cli.options import show_warnings
from fedfraud.cli.site_decisions import settings_text
from fedfraud.cli.tables import show_columns
from fedfraud_client.data.pii_screening import screen
from fedfraud_client.dry_run import inspect, listed_kinds
from fedfraud_client.folder import SiteFolder
from fedfraud_client.mandate import Mandate
from fedfraud_client.transport.diagnostics import Route
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import AnyJob
from fedfraud_server.preparation.column_agreement import agree_columns
from fedfraud_server.preparation.window import early_ends


def check_site(site: SiteFolder, job: AnyJob | None) -> None:
    """Print each finding, and raise at the end if any was a problem."""
    checks = (partial(_check_job, job=job),) if job else (_check_rows, _check_connection)
    problems = []
    for check in (_show_policy, *checks):
        try:
            check(site)
        except FedfraudError as error:
            problems.append(str(error))
    if problems:
        raise FedfraudError("\n".join(dict.fromkeys(problems)))


def _show_policy(site: SiteFolder) -> None:
    policy, records = site.policy(), site.records()
    mandate = Mandate.of(site.pinned(), policy)
    show_columns(screen(records.table), policy, mandate.label)
    print(
        "\nWhat may leave: public keys, the listed columns' names and contract, masked sums, "
        "and the trees that the sites grow together."
    )
    print(f"Fewest sites in a sum: {policy.min_cohort}.")
    print(f"Also allowed out: {', '.join(policy.allow) or 'nothing'}.")
    roles = mandate.model_dump(exclude_none=True)
    print(f"Jobs must keep to:\n{settings_text(roles)}" if roles else "The first job will pin the label.")
    print(f"Members that may be away: {policy.absences}.")
    print(f"Jobs that wait for approval: {'each' if policy.approve == 'each' else 'none'}.")
    print(f"Models allowed: {', '.join(policy.models)}.\n")
    show_differences(site, site.enrolment.kit().agreed if site.enrolment.has_joined else None)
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
    show_warnings(records.table)


def _check_job(site: SiteFolder, job: AnyJob) -> None:
    columns, problems, last_day = inspect(site, site.policy(), job, None)
    found = list(map(str, problems))
    found += early_ends(job, {site.name: last_day} if last_day else {})
    try:
        if columns is not None:
            agree_columns(job, {site.name: columns})
    except FedfraudError as error:
        found.append(str(error))
    if found:
        raise FedfraudError("\n".join(found))
    print(f"ok: this site can take part in the {job.model} job")


def _check_connection(site: SiteFolder) -> None:
    if not site.enrolment.has_joined:
        print("note: this site has not joined a coordinator yet, so there is no connection to test")
        return
    for step in Route.of(site).steps():
        print(f"ok: {step}", flush=True)
    if proposed := site.enrolment.proposed():
        print(f"note: the roster {proposed.fingerprint} is not pinned here; see `fedfraud client trust`")
