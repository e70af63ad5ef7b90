"""From call detail records to the node and edge files that training reads, in DuckDB, out of core."""

from dataclasses import dataclass
from pathlib import Path

import duckdb

from fedfraud import output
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
_TYPINGS: dict[str, sql.Typing] = {"start": "clock", "duration": "number"}
_COUNTED = {"device": "devices", "place": "places", "district": "districts"}

_CONTACTS = """
CREATE TABLE contacts AS
SELECT subscriber, other, count(*) AS calls, bool_or(outgoing) AS called, bool_or(incoming) AS was_called
FROM calls WHERE other IS NOT NULL GROUP BY ALL
"""
_BY_CONTACT = """
SELECT subscriber, count(*) AS contacts, count_if(called)::BIGINT AS contacts_called,
       count_if(was_called)::BIGINT AS contacts_calling,
       count_if(called AND was_called) / nullif(count_if(called), 0) AS reciprocity,
       avg(calls) AS calls_per_contact, avg((calls = 1)::INT) AS once_only_share,
       max(calls) / sum(calls) AS top_contact_share
FROM contacts GROUP BY ALL
"""
_VOLUME = """
count(*) AS calls, count_if(outgoing)::BIGINT AS calls_out, count_if(incoming)::BIGINT AS calls_in,
count_if(NOT outgoing AND NOT incoming)::BIGINT AS calls_other, avg(outgoing::INT) AS outgoing_share,
count(DISTINCT start::DATE) AS active_days, count(*) / nullif(active_days, 0) AS calls_per_day,
avg((hour(start) < 6)::INT) AS night_share, avg((hour(start) BETWEEN 9 AND 17)::INT) AS office_hours_share,
avg((hour(start) >= 18)::INT) AS evening_share, avg((isodow(start) > 5)::INT) AS weekend_share
"""
_DURATIONS = """
sum(duration) AS duration_total, avg(duration) AS duration_mean, max(duration) AS duration_max,
stddev_pop(duration) AS duration_spread, avg(duration) FILTER (outgoing) AS duration_out_mean,
avg((duration < 15)::INT) AS short_call_share
"""
_COUNTS = (
    "calls",
    "calls_out",
    "calls_in",
    "calls_other",
    "active_days",
    "contacts",
    "contacts_called",
    "contacts_calling",
)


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

    def find(self, records: Table) -> dict[str, str]:
        named = {role: records.require(name) for role, name in self.columns.items()}
        found = {role: own for role, name in _SICHUAN.items() if (own := records.find(name))} | named
        if lacking := [role for role in _REQUIRED if role not in found]:
            raise FedfraudError(f"{records.origin}: say which of its columns is --{lacking[0]}")
        return found


def convert_calls(
    records: Table, subscribers: Table | None, layout: Layout, out: Path, memory: str | None = None
) -> Converted:
    roles = layout.find(records)
    with sql.connect(memory) as database:
        sql.load(
            database,
            "records",
            records,
            {name: _TYPINGS.get(role, "key") for role, name in roles.items()},
        )
        renamed = ", ".join(f"{sql.quoted(name)} AS {role}" for role, name in roles.items())
        database.execute(f"CREATE VIEW named AS SELECT {renamed} FROM records")
        _define_nodes(database, subscribers, roles)
        _define_calls(database, roles, layout)
        database.execute(_CONTACTS)
        measures = [_VOLUME, *([_DURATIONS] if "duration" in roles else [])]
        measures += [f"count(DISTINCT {role}) AS {name}" for role, name in _COUNTED.items() if role in roles]
        by_call = f"SELECT subscriber, {', '.join(measures)} FROM calls GROUP BY ALL"
        database.execute(
            f"CREATE TABLE activity AS FROM ({by_call}) LEFT JOIN ({_BY_CONTACT}) USING (subscriber)"
        )
        own = {column_key(name) for name in database.table("activity").columns[1:]}
        if clash := [name for name in database.table("nodes").columns if column_key(name) in own]:
            raise FedfraudError(f"the subscribers' column {clash[0]!r} has the name of a feature; rename it")
        zeros = ", ".join(f"coalesce(activity.{name}, 0) AS {name}" for name in _COUNTS)
        nodes = f"""SELECT nodes.*, activity.* EXCLUDE (subscriber) REPLACE ({zeros})
            FROM nodes LEFT JOIN activity ON activity.subscriber = nodes.id ORDER BY nodes.id"""
        edges = "SELECT subscriber AS source, other AS target, calls FROM contacts ORDER BY ALL"
        return Converted(
            records=sql.count(database, "records"),
            nodes=output.write_table(sql.batches(database, nodes), out / NODES_FILE),
            edges=output.write_table(sql.batches(database, edges), out / EDGES_FILE),
            outside_edges=sql.count(database, "contacts ANTI JOIN nodes ON contacts.other = nodes.id"),
            unowned_records=sql.count(database, "named WHERE subscriber IS NULL"),
        )


def _define_calls(database: duckdb.DuckDBPyConnection, roles: dict[str, str], layout: Layout) -> None:
    """`calls` has a row for each call of each subscriber, whichever end that was."""
    owned = "FROM named WHERE subscriber IS NOT NULL"
    if "direction" not in roles:  # The first number called the second, who may be a subscriber too.
        received = "other AS subscriber, subscriber AS other, start" + ", duration" * ("duration" in roles)
        database.execute(
            f"""CREATE VIEW calls AS SELECT *, true AS outgoing, false AS incoming {owned}
            UNION ALL BY NAME SELECT {received}, false AS outgoing, true AS incoming
            FROM named WHERE other IN (SELECT id FROM nodes)"""
        )
        return
    outgoing, incoming = (
        f"coalesce(lower(direction::TEXT) = lower({sql.literal(value)}), false)"
        for value in (layout.outgoing, layout.incoming)
    )
    database.execute(f"CREATE VIEW calls AS SELECT *, {outgoing} AS outgoing, {incoming} AS incoming {owned}")
    if not sql.count(database, "(FROM calls WHERE outgoing OR incoming LIMIT 1)"):
        raise FedfraudError(
            f"no value of {roles['direction']!r} is {layout.outgoing!r} or {layout.incoming!r}; "
            "give --outgoing and --incoming"
        )


def _define_nodes(
    database: duckdb.DuckDBPyConnection, subscribers: Table | None, roles: dict[str, str]
) -> None:
    """Everyone who owns a record or is in the subscribers' file."""
    nodes = "SELECT DISTINCT subscriber AS id FROM named WHERE subscriber IS NOT NULL"
    if subscribers is not None:
        number = subscribers.find(roles["subscriber"]) or subscribers.find("id")
        if number is None:
            raise FedfraudError(
                f"{subscribers.origin} needs the numbers in a column {roles['subscriber']!r} or 'id'"
            )
        typings = sql.natural_typings(subscribers)
        others = {name: typing for name, typing in typings.items() if column_key(name) != "id"}
        sql.load(database, "listed", subscribers, others | {number: "key"})
        key = sql.quoted(number)
        known = f"(SELECT {key} AS id, * EXCLUDE ({key}) FROM listed WHERE {key} IS NOT NULL)"
        if twice := database.execute(f"SELECT id FROM {known} GROUP BY id HAVING count(*) > 1").fetchone():
            raise FedfraudError(f"{subscribers.origin} has the number {twice[0]!r} twice")
        if not sql.count(database, f"({nodes}) SEMI JOIN {known} USING (id)"):
            raise FedfraudError(f"no number in {subscribers.origin} owns a record; are both written alike?")
        nodes = f"FROM ({nodes}) FULL JOIN {known} USING (id)"
    database.execute(f"CREATE TABLE nodes AS {nodes}")
