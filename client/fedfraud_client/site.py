"""What the gate needs of a site, be it a folder on disk or one of a simulation's."""

import logging
from collections.abc import Mapping
from typing import Protocol

from fedfraud_client.audit import Entry
from fedfraud_client.policy import Policy
from fedfraud_common.arrays import Columns
from fedfraud_common.columns import BINARY, Kind, Labelling
from fedfraud_common.graph import Graph
from fedfraud_common.identity import PrivateKey
from fedfraud_common.model import Model
from fedfraud_common.roster import Roster


class Records(Protocol):
    """A site's own data. `data.source.SiteData` is one."""

    @property
    def has_edges(self) -> bool: ...

    def graph(self, id_column: str) -> Graph: ...

    def find(self, name: str) -> str | None: ...

    def kind(self, name: str) -> Kind: ...

    def read(self, kinds: Mapping[str, Kind], labelling: Labelling = BINARY) -> Columns: ...


class Site(Protocol):
    name: str
    key: PrivateKey
    log: logging.Logger

    def policy(self) -> Policy: ...

    def records(self) -> Records: ...

    def admit(self, roster: Roster) -> None:
        """Raise unless this is the pinned roster."""

    def record(self, entry: Entry) -> None: ...

    def keep(self, job_id: str, model: Model) -> None: ...
