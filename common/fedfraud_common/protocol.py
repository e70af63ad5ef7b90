"""The four requests of a job, and the replies that are not sums.

    Open  -> Offer       the job and the roster; the site's columns and a fresh, signed masking key
    Link  -> nothing     everyone's masking keys
    Step  -> masked sum  a question, after any facts that the site has yet to hear
    Close -> nothing     the finished model

A request is a list of packed records: one of these four, and after a `Step` its facts and question.
"""

from typing import Annotated

from pydantic import Field

from fedfraud_common.columns import Kind
from fedfraud_common.job import AnyJob, Name
from fedfraud_common.limits import MAX_COLUMNS
from fedfraud_common.masking import digest
from fedfraud_common.model import Model
from fedfraud_common.records import Record
from fedfraud_common.roster import Roster, SiteName

PROTOCOL_VERSION = 1

JobId = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9-]{0,62}$")]
Hex32 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class MaskingKey(Record):
    public: Hex32
    signature: str = Field(max_length=160)


class Offer(Record):
    columns: dict[Name, Kind] = Field(max_length=MAX_COLUMNS)
    has_edges: bool
    key: MaskingKey


class Request(Record):
    pass


class Open(Request):
    """Starts a key epoch. It is sent again, with a new nonce, whenever any site was lost."""

    job_id: JobId
    job: AnyJob
    roster: Roster
    nonce: Hex32


def key_statement(epoch: bytes, site: str, public: str) -> bytes:
    """What a site signs. `epoch` is the digest of the packed `Open`: job, roster and nonce."""
    return digest(b"fedfraud masking key", epoch, site.encode(), public.encode())


class Link(Request):
    keys: dict[SiteName, MaskingKey]


class Step(Request):
    number: int = Field(ge=0, lt=2**63)
    cohort: tuple[SiteName, ...] | None
    """None is the whole roster."""


class Close(Request):
    model: Model | None
    """None if the job failed."""
