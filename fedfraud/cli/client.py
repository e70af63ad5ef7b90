"""A site's commands."""

import os
from pathlib import Path
from typing import Annotated

import typer

from fedfraud.cli import options
from fedfraud.cli.options import AsJson, Edges, LogFormat
from fedfraud_common.errors import FedfraudError

app = options.new_group("Take part as a site.")

Site = Annotated[Path, typer.Argument(help="The site's folder.")]
Fingerprint = Annotated[str | None, typer.Option(help="As heard over another channel.")]


@app.callback()
def _privately() -> None:
    os.umask(0o077)  # For the files that libraries make in the site's folder, such as its logs.


@app.command()
@options.grouped
def init(
    site: Site,
    name: Annotated[str, typer.Option(help="The site's name in the federation.")],
    data: Annotated[str, typer.Option(help=options.DATA_HELP)],
    edges: Edges = None,
    label: Annotated[str | None, typer.Option(help="The only column that jobs may predict.")] = None,
    positive: Annotated[str | None, typer.Option(help="The label's value that means fraud.")] = None,
    absences: Annotated[
        int | None, typer.Option(help="How many members may be away from a job.  [default: 0]")
    ] = None,
    budget: Annotated[
        float | None, typer.Option(help="Take only differentially private jobs, up to this ε in a period.")
    ] = None,
    min_cohort: Annotated[int | None, typer.Option(help="The fewest sites in a sum.  [default: 3]")] = None,
    allow: Annotated[
        list[str] | None, typer.Option(help="Also let out signals, local-trees or unmasked-updates.")
    ] = None,
    proxy: Annotated[str | None, typer.Option(help="An HTTP CONNECT proxy: http://HOST:PORT.")] = None,
    *,
    how: options.HowToRead,
) -> None:
    """Make a site's folder, its key and its request to join."""
    from fedfraud.cli.tables import show_columns
    from fedfraud_client.folder import REQUEST, SETTINGS, SiteFolder
    from fedfraud_common.secagg import identity

    chosen = options.given(min_cohort=min_cohort, allow=allow or None, proxy=proxy)
    chosen |= options.given(label=label, positive=positive, absences=absences, budget=budget)
    chosen |= how.reading().model_dump(exclude_none=True)
    folder, verdicts = SiteFolder.create(site, name, data, edges, chosen)
    show_columns(verdicts, folder.policy(), label)
    print(f"\nThe list of columns and the policy are in {site / SETTINGS}.")
    print(f"Send {site / REQUEST} to the coordinator. It holds no secret.")
    print(f"This site's key is {identity.fingerprint_of(folder.key)}.")


@app.command()
def join(
    site: Site,
    kit: Annotated[Path, typer.Argument(help="The file from `server approve`.")],
    fingerprint: Fingerprint = None,
    replace_authority: Annotated[
        bool, typer.Option("--replace-authority", help="Accept a kit from another authority than before.")
    ] = False,
) -> None:
    """Install the coordinator's kit: its address, its authority and this site's certificate."""
    from fedfraud.cli.display import printable
    from fedfraud.cli.kit_check import show_differences
    from fedfraud_client.enrolment import authority_fingerprint
    from fedfraud_client.folder import SiteFolder

    folder = SiteFolder(site)
    joined = folder.enrolment.join(kit, fingerprint, replace_authority=replace_authority)
    advice = "as you expected" if fingerprint else "which you should confirm with the coordinator"
    print(f"The authority's fingerprint is {authority_fingerprint(joined)}, {advice}.")
    show_differences(folder, joined.agreed)
    print(printable(f"{folder.name} will connect to {joined.address}. Next: fedfraud client check {site}"))


@app.command()
def check(
    site: Site, job: Annotated[Path | None, typer.Option(help="Check this job, offline.")] = None
) -> None:
    """Read the data, show what the policy lets out, and test the connection step by step."""
    from fedfraud.cli.site_check import check_site
    from fedfraud_client.folder import SiteFolder

    check_site(SiteFolder(site), options.read_job(job) if job else None)


@app.command()
def run(site: Site, log_format: LogFormat = options.LogStyle.TEXT) -> None:
    """Connect to the coordinator and take part in its jobs until stopped."""
    from fedfraud.cli import service

    service.exit_on_stop_signal()
    from fedfraud.site_service import run_site
    from fedfraud_client.folder import LOG, SiteFolder

    folder = SiteFolder(site)
    service.warm_up_in_background(service.start_log(log_format, folder.log.name, site / LOG))
    run_site(folder)


@app.command()
def trust(site: Site, fingerprint: Fingerprint = None) -> None:
    """Show how the roster has changed, and accept the one with the given fingerprint."""
    from fedfraud.cli import site_decisions
    from fedfraud_client.folder import SiteFolder

    site_decisions.trust(SiteFolder(site), fingerprint)


@app.command()
def approve(
    site: Site, job: Annotated[str | None, typer.Argument(help="The job to let run.")] = None
) -> None:
    """Show the settings of the jobs that wait for approval, and approve the one that is named."""
    from fedfraud.cli import site_decisions
    from fedfraud_client.folder import SiteFolder

    site_decisions.approve(SiteFolder(site), job)


@app.command()
def audit(
    site: Site,
    job: Annotated[str | None, typer.Option(help="Show each request of this job.")] = None,
    head: Annotated[str | None, typer.Option(help="An earlier last hash, kept elsewhere.")] = None,
    as_json: AsJson = False,
) -> None:
    """Verify the audit log's hash chain, and show what has left this site."""
    from fedfraud.cli.site_audit import show_audit
    from fedfraud_client.folder import SiteFolder

    show_audit(SiteFolder(site).audit, job, head, as_json)


@app.command()
def budget(
    site: Site,
    job: Annotated[
        str | None, typer.Option(help="Show what this job has spent on each kind of question.")
    ] = None,
    new_period: Annotated[
        bool,
        typer.Option("--new-period", help="Begin to count from zero. The earlier periods stay on record."),
    ] = False,
) -> None:
    """Show what this site has spent of its privacy budget."""
    from fedfraud.cli.site_budget import show_budget
    from fedfraud_client.folder import SiteFolder

    folder = SiteFolder(site)
    if new_period:
        folder.ledger.open_period()
    show_budget(folder, job)


@app.command()
def benefit(
    site: Site,
    job: Annotated[str, typer.Argument(help="A finished job's id.")],
    later: Annotated[str | None, typer.Option(help="Compare on this later, labelled export.")] = None,
    edges: Edges = None,
) -> None:
    """Compare a job's model with one trained here alone. The result stays at this site."""
    from fedfraud.evaluation.benefit import report_benefit, report_later_benefit
    from fedfraud_client.folder import SiteFolder

    folder = SiteFolder(site)
    print((report_later_benefit(folder, job, later, edges) if later else report_benefit(folder, job)).verdict)


@app.command()
def health(site: Site) -> None:
    """Succeed if this site is running and connected."""
    from fedfraud_common.heartbeat import Heartbeat

    if not Heartbeat(site).is_fresh():
        raise FedfraudError("the site is not running, or not connected")
    print("healthy")
