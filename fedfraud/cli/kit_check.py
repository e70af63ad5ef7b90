"""How a site's data differs from what the federation last trained on, as its kit says."""

from fedfraud.cli.display import printable
from fedfraud_client.dry_run import listed_kinds
from fedfraud_client.folder import SiteFolder
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind, column_key
from fedfraud_common.features.contract import READ_AS
from fedfraud_common.protocol.transport import Agreed


def show_differences(site: SiteFolder, agreed: Agreed | None) -> None:
    if agreed is None:
        return
    try:
        found = [f"note: {difference}" for difference in differences(site, agreed)]
    except FedfraudError as error:
        found = [f"note: the data cannot be compared with the federation's: {error}"]
    print(printable("\n".join(found) or "ok: this site has every column that the federation last trained on"))


def differences(site: SiteFolder, agreed: Agreed) -> list[str]:
    records = site.records()
    own = {column_key(name): kind for name, kind in listed_kinds(site.policy(), records).items()}
    keys = set(map(column_key, site.policy().keys))
    found = []
    for name, kind in {agreed.label: "label", **agreed.contract.kinds}.items():
        held = own.get(column_key(name))
        if not records.find(name):
            advice = "" if kind in ("label", "key") else "; add it, or declare it under `lacks`"
            found.append(f"the data lacks the federation's {kind} column {name!r}{advice}")
        elif held is None and not (kind == "key" and column_key(name) in keys):
            found.append(f"site.toml does not list the federation's {kind} column {name!r}")
        elif kind not in ("label", "key") and held not in (
            READ_AS.get(agreed.contract.kind_of(name)),
            Kind.EMPTY,
        ):
            found.append(f"column {name!r} is read as {held} here, and as {kind} by the federation")
    return found
