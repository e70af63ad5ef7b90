"""What the gate needs of a site, be it a folder on disk or one of a simulation's."""

import logging
from collections.abc import Mapping
from typing import Protocol

from pydantic import Field

from fedfraud_client.audit import Entry
from fedfraud_client.policy import Policy
from fedfraud_client.privacy.ledger import Ledger
from fedfraud_common.arrays import Columns
from fedfraud_common.features.columns import BINARY, Kind, Labelling
from fedfraud_common.features.contract import Contract
from fedfraud_common.features.graph import Graph
from fedfraud_common.features.schema import Schema
from fedfraud_common.features.signals import SignalTable
from fedfraud_common.job import Job
from fedfraud_common.predictors.base import Predictor
from fedfraud_common.protocol.messages import Close, Missed, Open
from fedfraud_common.protocol.questions import SplitRows
from fedfraud_common.secagg.identity import PrivateKey
from fedfraud_common.secagg.masking import digest
from fedfraud_common.secagg.roster import Roster
from fedfraud_common.secagg.secret import Secret
from fedfraud_common.serialization import Record


class Records(Protocol):
    """A site's own data. `data.source.SiteData` is one."""

    @property
    def has_edges(self) -> bool: ...

    @property
    def contract(self) -> Contract: ...

    def graph(self, id_column: str) -> Graph: ...

    def find(self, name: str) -> str | None: ...

    def kind(self, name: str) -> Kind: ...

    def literally(self) -> "Records":
        """The same data, read so that no row has a say in what another becomes."""

    def read(self, kinds: Mapping[str, Kind], labelling: Labelling = BINARY) -> Columns: ...


class Preparation(Record):
    """How a job read and split the site's rows."""

    kinds: dict[str, Kind] = Field(default_factory=dict)
    split: SplitRows = SplitRows()
    salt: str | None = None
    """In hexadecimal: what chose the validation rows. None for a job of fedfraud 0.1.0."""
    model: str | None = None
    """The `model_digest` of what the job trained, once it has."""


def model_digest(schema: Schema, predictor: Predictor) -> str:
    return digest(schema.pack(), predictor.pack()).hex()


class Site(Protocol):
    name: str
    key: PrivateKey
    log: logging.Logger
    ledger: Ledger

    def policy(self) -> Policy: ...

    def records(self) -> Records: ...

    def admit(self, roster: Roster, *, pin: bool) -> None:
        """Raise if another roster is pinned. If none is, `pin` this one."""

    def check_roles(self, job: Job, records: Records) -> None:
        """Raise if the job is about another label, or gives the columns other roles, than the site's."""

    def begin(self, opening: Open, records: Records) -> None:
        """Raise unless the job may start, or start again: its roles, its id and its approval."""

    def prepared(self, opening: Open, preparation: Preparation) -> None:
        """Training is about to begin, or has ended, so the job's roles are pinned."""

    def confirm_data(self, opening: Open, fingerprint: str) -> None:
        """Raise if this job began on other data."""

    def seed(self, context: bytes) -> Secret:
        """A secret that only this site knows, and that is the same whenever `context` is."""

    def noise_share(self, roster: Roster) -> float:
        """The share of the noise's variance that this site adds."""

    def record(self, entry: Entry) -> None: ...

    def keep_signals(self, table: SignalTable, *, is_refresh: bool, was_missed: bool = False) -> None:
        """Store the members' signal table."""

    def keep(self, close: Close, result: bytes, missed: Missed | None) -> None:
        """Store a job's model and report, whose digest is `result`. Raise unless they are that job's."""
