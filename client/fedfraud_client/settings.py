"""site.toml: where a site's data is, how to read it, what jobs may be about and what may leave."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import tomli_w
from pydantic import AfterValidator, TypeAdapter, model_validator

from fedfraud_client.data.source import Reading
from fedfraud_client.mandate import Mandate
from fedfraud_client.policy import Policy
from fedfraud_common.features.columns import Labelling
from fedfraud_common.features.roles import Names
from fedfraud_common.model import Model
from fedfraud_common.protocol.transport import Address
from fedfraud_common.secagg.roster import SiteName
from fedfraud_common.serialization import require

FORMAT_VERSION = 2

_NAMES: TypeAdapter[tuple[str, ...]] = TypeAdapter(Names)
_HEADING = """\
# This site's data and policy. It is read afresh for every job, and a stricter list ends an open one.
#   columns     the only columns whose names and masked sums may leave
#   keys        columns that a job may use here as its `entity`, `id` or `signals`; their values never leave
#   label       the only column that a job may predict; likewise positive, id, entity, time and amount.
#               What is not set here, the first job pins in pinned.toml
#   min_cohort  the fewest sites that a sum may cover
#   absences    how many members may be away from a job that has a `quorum`
#   models      the models that this site will train
#   allow       what else may leave: signals, local-trees or unmasked-updates
#   budget      the epsilon that a period's jobs may spend; with it, only private jobs are taken
#   approve     "each" makes every job wait for `fedfraud client approve`
#   kinds       what each column holds: number, flag, category, time, key or ignore. These were guessed,
#               as were zone (of the local clock), time_unit, decimal and date_order. Correct what is wrong
#   lacks       columns that the others have and this site has not. The model can then tell its rows apart

"""


def _checked_proxy(url: str) -> str:
    """The error never quotes the text, which may hold a password."""
    try:
        parts = urlsplit(url)
        fits = parts.scheme == "http" and parts.hostname and parts.port != 0
        fits = fits and url.removesuffix("/") == f"http://{parts.netloc}" and url.split() == [url]
    except ValueError:
        fits = False
    require(fits, "write http://USER:PASSWORD@HOST:PORT; in a password, # is %23, / is %2F and ? is %3F")
    return url


class SiteSettings(Policy, Mandate, Reading):
    format: Literal[1, 2] = 1
    name: SiteName
    data: str
    """A file, a folder or a pattern. A relative one starts at the site's folder."""
    edges: str | None = None
    address: Address | None = None
    """Another of the coordinator's names than the one in the kit."""
    proxy: Annotated[str, AfterValidator(_checked_proxy)] | None = None
    benefit_report: bool = True

    @model_validator(mode="after")
    def _check_lacks(self) -> Self:
        for role in filter(None, (self.label, self.id, self.entity, self.time, self.amount, *self.keys)):
            require(not self.may_lack(role), f"{role!r} has a role, so it cannot be under `lacks`")
        return self

    @model_validator(mode="before")
    @classmethod
    def _list_what_it_lacks(cls, written: Any) -> Any:
        """To declare a column lacking is to let its name out."""
        if not isinstance(written, dict) or not written.get("lacks"):
            return written
        listed, lacking = (_NAMES.validate_python(written.get(key, ())) for key in ("columns", "lacks"))
        return written | {"columns": tuple(dict.fromkeys(listed + lacking))}

    @property
    def own_labels(self) -> Labelling:
        return Labelling(negative=self.negative or (), unlabelled=self.unlabelled or ())

    def as_read_here(self, model: Model) -> Model:
        """The model with this site's own zone and labels, where the sites did not share them."""
        contract = model.contract.model_copy(update={"zone": model.contract.zone or self.zone})
        job = model.job.model_copy(update={"labelling": model.job.labelling.over(self.own_labels)})
        return model.model_copy(update={"contract": contract, "job": job})

    def text(self) -> str:
        written = self.model_dump(exclude_none=True)
        return _HEADING + tomli_w.dumps(
            {key: written.pop(key) for key in ("format", "name", "data")} | written
        )
