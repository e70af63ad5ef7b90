"""The coordinator's requests, and the replies that are not sums. A job takes these:

    Open   -> Offer       the job and the roster; the site's columns and a fresh, signed masking key
    Link   -> Sealed      everyone's masking keys and the agreed columns; the site's part of the sites' secret
    Unseal -> nothing     the other sites' parts
    Step   -> masked sum  a question, after any facts that the site has yet to hear
    HandOver -> Trees     where the sites grew the trees: one site's copy of the finished ones
    Close  -> Receipt     the finished model and its report; the site's signature for them

Three more come between jobs:

    Missed  -> Receipt       with the `Close` of a job that the site was away from
    Greet   -> Introduction
    Inspect -> Findings

parcels.py has the two that bring signals to a site that was away.

A request is a list of packed records: one of these, any facts, and a `Step`'s question.
"""

import re
from datetime import date
from typing import Annotated

from pydantic import Field

from fedfraud_common.errors import Code
from fedfraud_common.features.columns import Kind
from fedfraud_common.features.contract import Contract
from fedfraud_common.features.roles import Name
from fedfraud_common.job import AnyJob
from fedfraud_common.limits import MAX_COLUMNS
from fedfraud_common.model import Model
from fedfraud_common.secagg.masking import digest
from fedfraud_common.secagg.roster import PublicKey, Roster, SiteName
from fedfraud_common.serialization import MalformedError, Record

PROTOCOL_VERSION = 2

JOB_ID = r"^[A-Za-z0-9][A-Za-z0-9-]{0,62}$"
JobId = Annotated[str, Field(pattern=JOB_ID)]
Hex32 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class MaskingKey(Record):
    public: Hex32
    signature: str = Field(max_length=160)


class Offer(Record, tag="offer"):
    columns: dict[Name, Kind] = Field(max_length=MAX_COLUMNS)
    contract: Contract
    """Of those columns."""
    has_edges: bool
    key: MaskingKey
    facts: int = Field(ge=0)
    """How many of this session's facts the site has heard already."""
    spent: float = Field(0, ge=0, le=1)
    """With `epsilon`: the share of the job's privacy budget that the site's answers have used."""


class Request(Record):
    pass


class Open(Request, tag="open"):
    """Starts a key epoch. It is sent again, with a new nonce, whenever any site was lost."""

    job_id: JobId
    job: AnyJob
    roster: Roster
    """The sites that take part."""
    absent: Roster | None = None
    """The other members, if the job goes on with its `quorum`."""
    dry_run: bool = False
    """A site then keeps no note of the job, hears no fact, and answers only the `comparisons`."""
    session: Hex32
    """While it stays the same, a site keeps its rows and the facts that it has heard."""
    nonce: Hex32

    @property
    def members(self) -> Roster:
        return Roster(keys=self.absent.keys | self.roster.keys) if self.absent else self.roster


def key_statement(epoch: bytes, site: str, public: str) -> bytes:
    """What a site signs. `epoch` is the digest of the packed `Open`: job, roster and nonce."""
    return digest(b"fedfraud masking key", epoch, site.encode(), public.encode())


class Link(Request, tag="link"):
    keys: dict[SiteName, MaskingKey]
    kinds: dict[str, Kind] = Field(min_length=1, max_length=MAX_COLUMNS)
    """The columns to read, and as what."""


Letters = dict[SiteName, Annotated[str, Field(pattern=r"^[0-9a-f]{96}$")]]


class Sealed(Record, tag="sealed"):
    letters: Letters
    """By the site that can read each."""


class Unseal(Request, tag="unseal"):
    letters: Letters
    """By the site that sealed each."""


class Step(Request, tag="step"):
    number: int = Field(ge=0, lt=2**63)
    cohort: tuple[SiteName, ...] | None
    """None is the whole roster."""


class HandOver(Request, tag="hand-over"):
    """Asks one site for the trees that all have grown, once the model is chosen."""


class Close(Request, tag="close"):
    """It needs no open job, so it can be sent again to a site that was lost."""

    model: Model | None
    """None if the job failed."""
    report: str | None = Field(None, max_length=2**25)
    """metrics.json."""

    @property
    def job_id(self) -> str:
        """Checked, since it will name files."""
        job_id = (self.model and self.model.job_id) or ""
        if not re.fullmatch(JOB_ID, job_id):
            raise MalformedError("the model names no job")
        return job_id


class Receipt(Record, tag="receipt"):
    signature: str = Field(max_length=160)


def receipt_statement(result: bytes) -> bytes:
    """What a site signs. `result` is the digest of the packed `Close`."""
    return digest(b"fedfraud receipt", result)


class Missed(Request, tag="missed"):
    roster: Roster
    receipts: dict[SiteName, Receipt]


class Greet(Request, tag="greet"):
    roster: Roster | None


class Introduction(Record, tag="introduction"):
    name: SiteName
    key: PublicKey
    trusts: bool


class Inspect(Request, tag="inspect"):
    """A dry run."""

    job: AnyJob
    roster: Roster


class Cost(Record):
    """A site's ε for its present period, without and with a job. It depends on no row."""

    before: float
    after: float
    budget: float | None

    def __str__(self) -> str:
        limit = f"of its budget of {self.budget:g}" if self.budget else "and it has set no budget"
        return (
            f"the job would take the ε that it has spent from {self.before:.3g} to {self.after:.3g}, {limit}"
        )


class Findings(Record, tag="findings"):
    columns: dict[Name, Kind] | None = Field(max_length=MAX_COLUMNS)
    problems: tuple[tuple[Code, str], ...] = Field(max_length=10)
    cost: Cost | None = None
    last_day: date | None = None
    """About where the site's labelled rows end, if the job's `time` holds dates."""
