"""Card history beside the same windows in DuckDB's SQL, in memory and from one Parquet file to another.

Usage: history_speed.py [PAYMENTS]
"""

import sys

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet

from fedfraud.features.history import write_history
from fedfraud.scoring.derived import read_payments
from fedfraud_client.data.source import open_table
from fedfraud_common.features.history import FEATURES
from fedfraud_common.features.recipe import Recipe
from harness import median_seconds, scratch

ROWS = int(sys.argv[1]) if sys.argv[1:] else 10_000_000
SPANS = {"hour": 3600, "day": 86400, "week": 7 * 86400, "month": 30 * 86400, "ever": "UNBOUNDED"}
WINDOWS = ", ".join(
    f"{name}_before AS (PARTITION BY card ORDER BY epoch(time)::BIGINT "
    f"RANGE BETWEEN {span} PRECEDING AND 1 PRECEDING)"
    for name, span in SPANS.items()
)
SQL = f"""
    SELECT *,
        count(*) OVER hour_before AS payments_last_hour,
        coalesce(sum(amount) OVER hour_before, 0) AS spent_last_hour,
        count(*) OVER day_before AS payments_last_day,
        coalesce(sum(amount) OVER day_before, 0) AS spent_last_day,
        count(*) OVER week_before AS payments_last_week,
        coalesce(sum(amount) OVER week_before, 0) AS spent_last_week,
        epoch(time) - epoch(max(time) OVER ever_before) AS seconds_since_last,
        amount / avg(amount) OVER ever_before AS amount_over_usual,
        count(*) OVER month_before AS payments_last_month,
        least(seconds_since_last, {SPANS["month"]}) AS seconds_idle,
        avg(amount) OVER day_before AS mean_last_day,
        avg(amount) OVER week_before AS mean_last_week,
        avg(amount) OVER month_before AS mean_last_month,
        amount / mean_last_day AS amount_over_mean_last_day,
        amount / mean_last_week AS amount_over_mean_last_week,
        amount / mean_last_month AS amount_over_mean_last_month,
        max(amount) OVER week_before / mean_last_month AS week_largest_over_month_mean,
        (amount - mean_last_month) / nullif(stddev_samp(amount) OVER month_before, 0)
            AS amount_z_score_last_month
    FROM payments WINDOW {WINDOWS}
"""


def payments(rows):
    """Fifty to a card, over 90 days, in order of time."""
    random = np.random.default_rng(0)
    seconds = np.sort(random.integers(90 * 86400, size=rows))
    return pa.table(
        {
            "row": np.arange(rows),
            "card": 4 * 10**15 + random.integers(rows // 50, size=rows) * 7919,
            "time": np.datetime64("2026-01-01T00:00:00") + seconds.astype("timedelta64[s]"),
            "amount": (random.lognormal(4, 1, rows) + 0.01).round(2),
        }
    )


def compare(what, ours, theirs):
    our_seconds, their_seconds = (median_seconds(work, 1) for work in (ours, theirs))
    print(f"{what}: fedfraud {our_seconds:.1f} s, DuckDB {their_seconds:.1f} s", flush=True)


def as_a_site_does(table):
    recipe = Recipe(entity="card", time="time", amount="amount")
    return recipe.history_of(read_payments(open_table(table), recipe))


# DuckDB may leave the rows in any order, which spares it a sort.
with scratch() as folder, duckdb.connect(config={"temp_directory": str(folder / "spill")}) as database:
    source, ours, theirs = (folder / f"{name}.parquet" for name in ("payments", "ours", "theirs"))
    write_history(open_table(payments(1000)), "card", "time", "amount", folder / "warm-up.parquet")
    pyarrow.parquet.write_table(table := payments(ROWS), source)
    print(f"{len(FEATURES)} features of {ROWS:,} payments")
    database.from_arrow(table).create_view("payments")
    compare("In memory", lambda: as_a_site_does(table), lambda: database.sql(SQL).to_arrow_table())
    database.read_parquet(str(source)).create_view("payments")
    compare(
        "File to file",
        lambda: write_history(open_table(source), "card", "time", "amount", ours),
        lambda: database.sql(SQL).write_parquet(str(theirs)),
    )
    found, expected = (
        database.read_parquet(str(path)).filter("row % 1000 = 0").order("row").df()[list(FEATURES)]
        for path in (ours, theirs)
    )
np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol=1e-4, atol=1e-6)
