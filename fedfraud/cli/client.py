"""A site's commands."""

from pathlib import Path
from typing import Annotated

import typer

from fedfraud.cli import options
from fedfraud.cli.options import DateOrder, Decimal, Edges, Encoding, Query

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
    query: Query = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
) -> None:
    """Make a site's folder, its key and its request to join."""
    from fedfraud.cli.tables import show_columns
    from fedfraud_client.data.screening import screen
    from fedfraud_client.data.source import SiteData
    from fedfraud_client.folder import REQUEST, SETTINGS, SiteFolder, SiteSettings
    from fedfraud_common import identity

    reading = options.reading(query, encoding, decimal, date_order)
    verdicts = screen(SiteData(data, edges, reading).table)
    listed = [verdict.name for verdict in verdicts if not verdict.withheld_as]
    chosen = options.given(name=name, columns=listed, min_cohort=min_cohort, allow=allow or None)
    location = {
        key: str(Path(path).expanduser().absolute())
        for key, path in (("data", data), ("edges", edges))
        if path
    }
    settings = SiteSettings.from_settings(
        chosen | location | reading.model_dump(exclude_none=True), "options"
    )
    folder = SiteFolder.create(site, settings)
    show_columns(verdicts, settings)
    print(f"\nThe list of columns and the policy are in {site / SETTINGS}.")
    print(f"Send {site / REQUEST} to the coordinator. It holds no secret.")
    print(f"This site's key is {identity.fingerprint(identity.public_text(folder.key))}.")


@app.command()
def join(site: Site, kit: Annotated[Path, typer.Argument(help="The file from `server approve`.")]) -> None:
    """Install the coordinator's kit: its address and this site's certificate."""
    from fedfraud_client.folder import SiteFolder

    folder = SiteFolder(site)
    print(f"{folder.name} will connect to {folder.join(kit).address}. Next: fedfraud client run {site}")


@app.command()
def run(site: Site) -> None:
    """Connect to the coordinator and take part in its jobs until stopped."""
    from fedfraud.cli import service
    from fedfraud_client.connection import Connection
    from fedfraud_client.folder import LOG, SiteFolder

    connection = Connection(SiteFolder(site))
    service.start_log(site / LOG)
    service.on_stop_signal(connection.stop)
    connection.run()


@app.command()
def trust(site: Site) -> None:
    """Accept the changed roster that this site last refused."""
    from fedfraud_client.folder import SiteFolder

    changes = SiteFolder(site).trust()
    print("\n".join(["The new roster is trusted:", *changes]) if changes else "No changed roster is waiting.")
