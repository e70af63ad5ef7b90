"""Card history: features of each payment that come from the same card's earlier payments only.

A window ends before the payment's own second, so neither a later row nor one at the same moment counts.
"""

from pathlib import Path

from fedfraud import output
from fedfraud_client.data import sql
from fedfraud_client.data.table import Table
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind

_SPANS = {"hour": 3600, "day": 86400, "week": 7 * 86400}
FEATURES = (
    *(f"{measure}_last_{span}" for span in _SPANS for measure in ("payments", "spent")),
    "seconds_since_last",
    "amount_over_usual",
)
_EARLIER = "PARTITION BY card ORDER BY second RANGE BETWEEN {} PRECEDING AND 1 PRECEDING"


def write_history(
    table: Table, entity: str, time: str, amount: str, out: Path, memory: str | None = None
) -> int:
    """The table in its own order, with `FEATURES` added. A time that is a number is taken as seconds."""
    entity, time, amount = (table.require(name) for name in (entity, time, amount))
    if taken := [name for name in FEATURES if table.find(name)]:
        raise FedfraudError(f"{table.origin} already has a column {taken[0]!r}")
    is_number = table.kind(time) is Kind.NUMBER
    kinds = sql.natural_typings(table)
    kinds[time], kinds[amount] = "number" if is_number else "clock", "number"
    if kinds[entity] != "stored":
        kinds[entity] = "key"
    seconds = sql.quoted(time) if is_number else f"epoch({sql.quoted(time)})"
    windows = ", ".join(
        f"count(*) OVER {span}_before, coalesce(sum(paid) OVER {span}_before, 0)::DOUBLE" for span in _SPANS
    )
    frames = ", ".join(f"{span}_before AS ({_EARLIER.format(length)})" for span, length in _SPANS.items())
    # Decimals add up exactly, so a sum does not depend on the order in which DuckDB takes the rows.
    query = f"""
        WITH payments AS (
            SELECT rowid AS place, {sql.quoted(entity)} AS card, floor({seconds})::BIGINT AS second,
                   {sql.quoted(amount)}::DECIMAL(18, 4) AS paid
            FROM data WHERE {sql.quoted(entity)} IS NOT NULL AND {sql.quoted(time)} IS NOT NULL
        ), history (place, {", ".join(FEATURES)}) AS (
            SELECT place, {windows}, second - max(second) OVER ever,
                   paid::DOUBLE / nullif(avg(paid) OVER ever, 0)
            FROM payments WINDOW {frames}, ever AS ({_EARLIER.format("UNBOUNDED")})
        )
        SELECT data.*, history.* EXCLUDE (place)
        FROM data LEFT JOIN history ON history.place = data.rowid ORDER BY data.rowid
    """
    with sql.connect(memory) as database:
        sql.load(database, "data", table, kinds)
        return output.write_table(sql.batches(database, query), out)
