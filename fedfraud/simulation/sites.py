"""Sites that live in memory. They run the real gate, masks and ClientApp, and allow everything."""

import logging
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import get_args

from fedfraud_client.audit import Entry
from fedfraud_client.gate import Gate
from fedfraud_client.policy import Policy
from fedfraud_client.privacy.ledger import Ledger
from fedfraud_client.site import Preparation, Records, Site
from fedfraud_client.training.signal_exchange import Frauds, table_of
from fedfraud_client.transport.app import client_app
from fedfraud_common.arrays import Columns, Ints
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.columns import BINARY, Kind, Labelling, column_key, instant_of
from fedfraud_common.features.contract import Contract
from fedfraud_common.features.graph import Graph
from fedfraud_common.features.signals import SignalTable
from fedfraud_common.job import AnyJob, Job, Permission
from fedfraud_common.protocol import flower
from fedfraud_common.protocol.messages import Close, Missed, Open
from fedfraud_common.secagg import identity
from fedfraud_common.secagg.masking import digest
from fedfraud_common.secagg.roster import Roster
from fedfraud_common.secagg.secret import Secret
from fedfraud_server.app import run_task
from fedfraud_server.grids.in_process import InProcessGrid
from fedfraud_server.runtime.outcome import Outcome
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.runtime.run import OwnStrategy
from fedfraud_server.training import Task

logging.getLogger("fedfraud").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Share:
    """Some rows of a table that was parsed once, for all sites."""

    columns: Columns
    kinds: Mapping[str, Kind]
    rows: Ints
    whole_graph: Graph | None = None
    contract: Contract = field(default_factory=Contract)

    @property
    def has_edges(self) -> bool:
        return self.whole_graph is not None

    def graph(self, id_column: str = "") -> Graph:
        if self.whole_graph is None:
            raise SiteError(Code.NO_EDGES, "this model needs --edges")
        return self.whole_graph.among(self.rows)

    def find(self, name: str) -> str | None:
        return (
            name
            if name in self.kinds
            else next((n for n in self.kinds if column_key(n) == column_key(name)), None)
        )

    def kind(self, name: str) -> Kind:
        return self.kinds[name]

    def literally(self) -> "Share":
        return self

    def read(self, kinds: Mapping[str, Kind], labelling: Labelling = BINARY) -> Columns:
        return {name: self.columns[name][self.rows] for name in kinds}


@dataclass
class SimulatedSite:
    name: str
    share: Share
    job: Job
    key: identity.PrivateKey = field(default_factory=identity.new_key)
    log: logging.Logger = field(init=False)
    ledger: Ledger = field(default_factory=Ledger)

    def __post_init__(self) -> None:
        self.log = logging.getLogger(f"fedfraud.site.{self.name}")

    def policy(self) -> Policy:
        return self._policy

    @cached_property
    def _policy(self) -> Policy:
        listed = tuple(
            name for name, kind in self.share.kinds.items() if kind not in (Kind.IDENTITY, Kind.INSTANT)
        )
        return Policy(
            columns=listed,
            keys=self.job.key_columns,
            group_size=self.job.group_size,
            min_cohort=1,
            allow=get_args(Permission),
        )

    def records(self) -> Share:
        return self.share

    def admit(self, roster: Roster, *, pin: bool) -> None:
        """It lives for one job, so it has no earlier roster to compare with."""

    def check_roles(self, job: Job, records: Records) -> None:
        """Whoever simulates chooses the roles."""

    def begin(self, opening: Open, records: Records) -> None:
        """It needs no approval, and knows no earlier id."""

    def prepared(self, opening: Open, preparation: Preparation) -> None:
        """It has no later job to pin anything for."""

    def confirm_data(self, opening: Open, fingerprint: str) -> None:
        """Its rows cannot change."""

    def seed(self, context: bytes) -> Secret:
        """The same at every site, so that a model does not depend on how the rows are dealt out."""
        return Secret(digest(self.job.seed.to_bytes(8)))

    def noise_share(self, roster: Roster) -> float:
        """One site adds it all, for the same reason."""
        return float(self.name == roster.names[0])

    def record(self, entry: Entry) -> None:
        self.log.debug("%r", entry)

    def keep_signals(self, table: SignalTable, *, is_refresh: bool, was_missed: bool = False) -> None:
        """`own_signals` gives a simulation the table of any rows."""

    def keep(self, close: Close, result: bytes, missed: Missed | None) -> None:
        """The simulation's one copy of the model is the coordinator's."""


def own_signals(job: Job, share: Share) -> SignalTable | None:
    """The table that the frauds among these rows add up to, however they are dealt out."""
    if not (job.signals and job.time):
        return None
    columns = (share.columns[name][share.rows] for name in (job.label, instant_of(job.time), *job.signals))
    (labels, instants, *keys), secret = columns, Secret(secrets.token_bytes(32))
    return table_of(job, Frauds.among(job, labels, instants, keys).counted(secret), secret)


def train_in_process(
    job: AnyJob, shares: Mapping[str, Share], progress: Progress, strategy: OwnStrategy | None = None
) -> Outcome:
    sites = [SimulatedSite(name, share, job) for name, share in shares.items()]
    return run_among(sites, Task("simulation", job, roster_of(sites), progress, strategy=strategy))


def roster_of(sites: Iterable[Site]) -> Roster:
    return Roster(keys={site.name: identity.public_text(site.key) for site in sites})


def run_among(sites: Iterable[Site], task: Task) -> Outcome:
    """The task's outcome, from gates that answer in this process."""
    gates = {flower.node_id(site.name): Gate(site) for site in sites}
    with InProcessGrid(client_app(lambda context: gates[context.node_id]), gates) as grid:
        return run_task(grid, task)
