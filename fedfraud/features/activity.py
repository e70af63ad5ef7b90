"""Each subscriber's activity in one file of records, summed up in DuckDB: calls, messages or any other."""

from collections.abc import Mapping
from dataclasses import dataclass

import duckdb

from fedfraud.features.database import count_rows, load_table, quoted
from fedfraud_client.data import sql
from fedfraud_client.data.table import Table
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind, column_key

_TYPINGS: dict[str, sql.Typing] = {"start": "clock", "duration": "number"}
_BY_ROLE = {
    "direction": """
        count_if(outgoing)::BIGINT AS {unit}s_out, count_if(incoming)::BIGINT AS {unit}s_in,
        count_if(NOT outgoing AND NOT incoming)::BIGINT AS {unit}s_other,
        avg(outgoing::INT) AS outgoing_share""",
    "start": """
        count(DISTINCT start::DATE) AS active_days, count(*) / nullif(active_days, 0) AS {unit}s_per_day,
        avg((hour(start) < 6)::INT) AS night_share,
        avg((hour(start) BETWEEN 9 AND 17)::INT) AS office_hours_share,
        avg((hour(start) >= 18)::INT) AS evening_share, avg((isodow(start) > 5)::INT) AS weekend_share""",
    "duration": """
        sum(duration) AS duration_total, avg(duration) AS duration_mean, max(duration) AS duration_max,
        stddev_pop(duration) AS duration_spread, avg(duration) FILTER (outgoing) AS duration_out_mean,
        avg((duration < 15)::INT) AS short_{unit}_share""",
    "device": "count(DISTINCT device) AS devices",
    "place": "count(DISTINCT place) AS places",
    "district": "count(DISTINCT district) AS districts",
}
_BY_CONTACT = """
    count(*) AS contacts, count_if(called)::BIGINT AS contacts_called,
    count_if(was_called)::BIGINT AS contacts_calling,
    count_if(called AND was_called) / nullif(count_if(called), 0) AS reciprocity,
    avg(calls) AS {unit}s_per_contact, avg((calls = 1)::INT) AS once_only_share,
    max(calls) / sum(calls) AS top_contact_share"""
_OF_OTHERS = {
    "number": {"total": "sum({})", "mean": "avg({})", "max": "max({})"},
    "text": {"distinct": "count(DISTINCT {})"},
}
_COUNTS = "{unit}s {unit}s_out {unit}s_in {unit}s_other active_days contacts contacts_called contacts_calling"
"""These are 0 for a subscriber without a record. The others are gaps."""


@dataclass(frozen=True)
class RecordFile:
    """A file of records in the database. Its tables and views there have names that start with `name`."""

    name: str
    table: Table
    roles: Mapping[str, str]
    """The column of each role that the file has."""
    prefix: str = ""
    """Starts the names of its features. The calls have none, and their columns without a role give none."""

    def load(self, database: duckdb.DuckDBPyConnection) -> None:
        """Create the view `name`, in which a column with a role is called by it."""
        typings = {name: _TYPINGS.get(role, "key") for role, name in self.roles.items()}
        load_table(database, f"{self.name}_file", self.table, self._others | typings)
        renamed = [f"{quoted(name)} AS {role}" for role, name in self.roles.items()]
        renamed += [f"{quoted(name)} AS other_{place}" for place, name in enumerate(self._others)]
        database.execute(f"CREATE VIEW {self.name} AS SELECT {', '.join(renamed)} FROM {self.name}_file")

    @property
    def _others(self) -> dict[str, sql.Typing]:
        return {
            name: "number" if self.table.kind(name) is Kind.NUMBER else "text"
            for name in self.table.names
            if self.prefix and name not in self.roles.values()
        }

    def sum_up(self, database: duckdb.DuckDBPyConnection, outgoing: str, incoming: str) -> dict[str, str]:
        """Create the table `name`_activity, once `nodes` exists. Give each feature's name and SQL."""
        self._define_ends(database, outgoing, incoming)
        unit, present = "record" if self.prefix else "call", {*self.roles}
        if "other" in present:
            present.add("direction")
        measures = ["count(*) AS {unit}s", *(text for role, text in _BY_ROLE.items() if role in present)]
        measures = [text.format(unit=unit) for text in measures]
        for place, (name, typing) in enumerate(self._others.items()):
            measures += [
                f"{way.format(f'other_{place}')} AS {quoted(f'{column_key(name)}_{ending}')}"
                for ending, way in _OF_OTHERS[typing].items()
            ]
        activity = f"(SELECT subscriber, {', '.join(measures)} FROM {self.name}_ends GROUP BY subscriber)"
        if "other" in present:
            database.execute(
                f"""CREATE TABLE {self.name}_contacts AS SELECT subscriber, other, count(*) AS calls,
                bool_or(outgoing) AS called, bool_or(incoming) AS was_called
                FROM {self.name}_ends WHERE other IS NOT NULL GROUP BY ALL"""
            )
            by_contact = f"SELECT subscriber, {_BY_CONTACT.format(unit=unit)} FROM {self.name}_contacts"
            activity += f" LEFT JOIN ({by_contact} GROUP BY ALL) USING (subscriber)"
        database.execute(f"CREATE TABLE {self.name}_activity AS FROM {activity}")

        counts, features = _COUNTS.format(unit=unit).split(), {}
        for name in database.table(f"{self.name}_activity").columns[1:]:
            value = f"{self.name}_activity.{quoted(name)}"
            features[self.prefix + name] = f"coalesce({value}, 0)" if name in counts else value
        return features

    def _define_ends(self, database: duckdb.DuckDBPyConnection, outgoing: str, incoming: str) -> None:
        """The view has a row for each record of each subscriber, whichever end that was."""
        create, owned = f"CREATE VIEW {self.name}_ends AS", f"FROM {self.name} WHERE subscriber IS NOT NULL"
        if "direction" not in self.roles:
            made = f"{create} SELECT *, true AS outgoing, false AS incoming {owned}"
            shared = "".join(f", {role}" for role in ("start", "duration") if role in self.roles)
            received = f"""UNION ALL BY NAME
                SELECT other AS subscriber, subscriber AS other{shared}, false AS outgoing, true AS incoming
                FROM {self.name} WHERE other IN (SELECT id FROM nodes)"""  # It may be a subscriber too.
            database.execute(f"{made} {received}" if "other" in self.roles else made)
            return
        made, received = (
            f"coalesce(lower(direction::TEXT) = lower({sql.literal(value)}), false)"
            for value in (outgoing, incoming)
        )
        database.execute(f"{create} SELECT *, {made} AS outgoing, {received} AS incoming {owned}")
        if not count_rows(database, f"(FROM {self.name}_ends WHERE outgoing OR incoming LIMIT 1)"):
            raise FedfraudError(
                f"{self.table.origin}: no value of {self.roles['direction']!r} is {outgoing!r} or "
                f"{incoming!r}; give --outgoing and --incoming"
            )
