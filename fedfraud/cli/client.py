"""A site's commands."""

from pathlib import Path
from typing import Annotated

import typer

from fedfraud.cli import options
from fedfraud.cli.options import AsJson, DateOrder, Decimal, Edges, Encoding, LogFormat, Query
from fedfraud_common.limits import MIN_COHORT

app = options.new_group("Take part as a site.")

Site = Annotated[Path, typer.Argument(help="The site's folder.")]


@app.command()
def init(
    site: Site,
    name: Annotated[str, typer.Option(help="The site's name in the federation.")],
    data: Annotated[str, typer.Option(help=options.DATA_HELP)],
    edges: Edges = None,
    min_cohort: Annotated[int | None, typer.Option(help="The fewest sites in a sum.  [default: 3]")] = None,
    allow: Annotated[
        list[str] | None, typer.Option(help="Also let out local-trees or unmasked-updates.")
    ] = None,
    proxy: Annotated[str | None, typer.Option(help="An HTTP CONNECT proxy: http://HOST:PORT.")] = None,
    query: Query = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
) -> None:
    """Make a site's folder, its key and its request to join."""
    from fedfraud.cli.tables import show_columns
    from fedfraud_client.folder import REQUEST, SETTINGS, SiteFolder
    from fedfraud_common.secagg import identity

    chosen = options.given(min_cohort=min_cohort, allow=allow or None, proxy=proxy)
    chosen |= options.reading(query, encoding, decimal, date_order).model_dump(exclude_none=True)
    folder, verdicts = SiteFolder.create(site, name, data, edges, chosen)
    show_columns(verdicts, folder.policy())
    print(f"\nThe list of columns and the policy are in {site / SETTINGS}.")
    print(f"Send {site / REQUEST} to the coordinator. It holds no secret.")
    print(f"This site's key is {identity.fingerprint(identity.public_text(folder.key))}.")


@app.command()
def join(site: Site, kit: Annotated[Path, typer.Argument(help="The file from `server approve`.")]) -> None:
    """Install the coordinator's kit: its address and this site's certificate."""
    from fedfraud_client.folder import SiteFolder

    folder = SiteFolder(site)
    print(f"{folder.name} will connect to {folder.join(kit).address}. Next: fedfraud client check {site}")


@app.command()
def check(
    site: Site, job: Annotated[Path | None, typer.Option(help="Check this job, offline.")] = None
) -> None:
    """Read the data, show what the policy lets out, and test the connection step by step."""
    from fedfraud.cli.site_check import check_site
    from fedfraud_client.folder import SiteFolder
    from fedfraud_common import files
    from fedfraud_common.job import make_job

    check_site(SiteFolder(site), make_job(files.read_toml(job)) if job else None)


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
def trust(site: Site) -> None:
    """Accept a changed roster."""
    from fedfraud_client.folder import SiteFolder

    changes = SiteFolder(site).trust()
    print("\n".join(["The new roster is trusted:", *changes]) if changes else "No changed roster is waiting.")
    if 0 < len(changes) < MIN_COHORT:
        print(
            "Note: totals from before and after differ by just these sites' data, which shows their counts."
        )


@app.command()
def audit(
    site: Site,
    job: Annotated[str | None, typer.Option(help="Show each request of this job.")] = None,
    as_json: AsJson = False,
) -> None:
    """Verify the audit log's hash chain, and show what has left this site."""
    from fedfraud.cli.tables import show_audit
    from fedfraud_client.folder import SiteFolder

    show_audit(SiteFolder(site).audit, job, as_json)


@app.command()
def benefit(site: Site, job: Annotated[str, typer.Argument(help="A finished job's id.")]) -> None:
    """Compare a job's model with one trained here alone. The result stays at this site."""
    from fedfraud.evaluation.benefit import report_benefit
    from fedfraud_client.folder import SiteFolder

    print(report_benefit(SiteFolder(site), job).verdict)


@app.command()
def health(site: Site) -> None:
    """Succeed if this site is running and connected."""
    from fedfraud.cli.service import report_health

    report_health(site, "the site is not running, or not connected")
