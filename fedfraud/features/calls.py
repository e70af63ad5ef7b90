"""From call detail records to the node and edge files that training reads, in DuckDB, out of core."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

from fedfraud import output
from fedfraud.features.activity import RecordFile
from fedfraud.features.database import count_rows, load_table, quoted
from fedfraud_client.data import sql
from fedfraud_client.data.table import Table
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import column_key

NODES_FILE, EDGES_FILE = "nodes.parquet", "edges.parquet"

_SICHUAN = {
    "subscriber": "phone_no_m",
    "other": "opposite_no_m",
    "direction": "calltype_id",
    "start": "start_datetime",
    "duration": "call_dur",
    "device": "imei_m",
    "place": "city_name",
    "district": "county_name",
}
_REQUIRED = ("subscriber", "other", "start")
_SICHUAN_MESSAGES = _SICHUAN | {"start": "request_datetime"}
_PREFIX = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,19}")


@dataclass(frozen=True)
class Converted:
    records: int
    nodes: int
    edges: int
    outside_edges: int
    """Those whose target is not a subscriber."""
    unowned_records: int
    """Those without a subscriber's number."""


@dataclass(frozen=True)
class Layout:
    columns: dict[str, str]
    """The column for each role of `_SICHUAN` that differs from that layout's."""
    outgoing: str = "1"
    incoming: str = "2"
    further: Mapping[str, str] = field(default_factory=dict)
    """The column for `PREFIX.ROLE`, where a further file's differs from the calls'."""

    def find(self, records: Table) -> dict[str, str]:
        if unknown := self.columns.keys() - _SICHUAN.keys():
            raise FedfraudError(f"{min(unknown)!r} is no role; the roles are {', '.join(_SICHUAN)}")
        named = {role: records.require(name) for role, name in self.columns.items()}
        found = _present(records, _SICHUAN) | named
        if lacking := [role for role in _REQUIRED if role not in found]:
            raise FedfraudError(f"{records.origin}: say which of its columns is --{lacking[0]}")
        return found

    def find_further(self, prefix: str, records: Table) -> dict[str, str]:
        """A further file needs only the subscriber's number."""
        if not _PREFIX.fullmatch(prefix):
            raise FedfraudError(f"a prefix is a short word, such as sms, and not {prefix!r}")
        named = {role: self.further.get(f"{prefix}.{role}") for role in _SICHUAN}
        found = _present(records, _SICHUAN) | _present(records, _SICHUAN_MESSAGES)
        found |= _present(records, self.columns)
        found |= {role: records.require(name) for role, name in named.items() if name}
        if "subscriber" not in found:
            raise FedfraudError(f"{records.origin}: name its numbers with --column {prefix}.subscriber=NAME")
        return found


def _present(records: Table, columns: Mapping[str, str]) -> dict[str, str]:
    return {role: own for role, name in columns.items() if (own := records.find(name))}


def convert_calls(
    records: Table,
    subscribers: Table | None,
    layout: Layout,
    out: Path,
    memory: str | None = None,
    further: Mapping[str, Table] | None = None,
) -> Converted:
    """`further` are other records, such as SMS, by the prefix of their features. They add no edges."""
    calls, further = RecordFile("calls", records, layout.find(records)), further or {}
    if unknown := layout.further.keys() - {f"{prefix}.{role}" for prefix in further for role in _SICHUAN}:
        raise FedfraudError(
            f"--column {min(unknown)} is not PREFIX.ROLE, with a prefix of --also and one of "
            + ", ".join(_SICHUAN)
        )
    sources = [calls] + [
        RecordFile(f"further_{place}", table, layout.find_further(prefix, table), f"{prefix}_")
        for place, (prefix, table) in enumerate(further.items())
    ]
    with sql.connect(memory) as database:
        for source in sources:
            source.load(database)
        _define_nodes(database, subscribers, sources)
        edges = "SELECT subscriber AS source, other AS target, calls FROM calls_contacts ORDER BY ALL"
        nodes = _nodes_with_features(database, sources, layout)
        return Converted(
            records=sum(count_rows(database, source.name) for source in sources),
            nodes=output.write_table(sql.batches(database, nodes), out / NODES_FILE),
            edges=output.write_table(sql.batches(database, edges), out / EDGES_FILE),
            outside_edges=count_rows(database, "calls_contacts ANTI JOIN nodes ON other = nodes.id"),
            unowned_records=sum(
                count_rows(database, f"{source.name} WHERE subscriber IS NULL") for source in sources
            ),
        )


def _nodes_with_features(
    database: duckdb.DuckDBPyConnection, sources: list[RecordFile], layout: Layout
) -> str:
    """The query of the node file."""
    taken, columns, joins = set(map(column_key, database.table("nodes").columns)), ["nodes.*"], []
    for source in sources:
        for name, value in source.sum_up(database, layout.outgoing, layout.incoming).items():
            if column_key(name) in taken:
                raise FedfraudError(f"a column already has the name of the feature {name!r}; rename it")
            taken.add(column_key(name))
            columns.append(f"{value} AS {quoted(name)}")
        joins.append(f"LEFT JOIN {source.name}_activity ON {source.name}_activity.subscriber = nodes.id")
    return f"SELECT {', '.join(columns)} FROM nodes {' '.join(joins)} ORDER BY nodes.id"


def _define_nodes(
    database: duckdb.DuckDBPyConnection, subscribers: Table | None, sources: list[RecordFile]
) -> None:
    """Everyone who owns a record or is in the subscribers' file."""
    owners = [
        f"SELECT DISTINCT subscriber AS id FROM {each.name} WHERE subscriber IS NOT NULL" for each in sources
    ]
    for source, own in zip(sources[1:], owners[1:], strict=True):
        if not count_rows(database, f"({own}) SEMI JOIN ({owners[0]}) USING (id)"):
            raise FedfraudError(f"no number in {source.table.origin} owns a call; are both written alike?")
    nodes, roles = " UNION ".join(owners), sources[0].roles
    if subscribers is not None:
        number = subscribers.find(roles["subscriber"]) or subscribers.find("id")
        if number is None:
            raise FedfraudError(
                f"{subscribers.origin} needs the numbers in a column {roles['subscriber']!r} or 'id'"
            )
        typings = sql.natural_typings(subscribers)
        others = {name: typing for name, typing in typings.items() if column_key(name) != "id"}
        load_table(database, "listed", subscribers, others | {number: "key"})
        key = quoted(number)
        known = f"(SELECT {key} AS id, * EXCLUDE ({key}) FROM listed WHERE {key} IS NOT NULL)"
        if twice := database.execute(f"SELECT id FROM {known} GROUP BY id HAVING count(*) > 1").fetchone():
            raise FedfraudError(f"{subscribers.origin} has the number {twice[0]!r} twice")
        if not count_rows(database, f"({nodes}) SEMI JOIN {known} USING (id)"):
            raise FedfraudError(f"no number in {subscribers.origin} owns a record; are both written alike?")
        nodes = f"FROM ({nodes}) FULL JOIN {known} USING (id)"
    database.execute(f"CREATE TABLE nodes AS {nodes}")
