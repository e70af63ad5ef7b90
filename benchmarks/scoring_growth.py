"""How `--reasons` grows with a table's width, and the memory of `score --query` with its length."""

import sys

import numpy as np
import pandas as pd

import fedfraud
from harness import median_seconds, scratch, timed_command

ROWS = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000


def table_of(rows, width):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, width)).round(3)).add_prefix("x")
    return table.assign(fraud=(table.iloc[:, :5].sum(axis=1) > 3).astype(int))


for width in (500, 100, 20):
    table = table_of(5000, width)
    detector = fedfraud.simulate(table, "fraud", sites=1, trees=100).model
    detector.score(table[:10], reasons=3)
    seconds = median_seconds(lambda: detector.score(table, reasons=3), 3)  # noqa: B023
    print(f"reasons for 5,000 rows of {width} columns: {seconds:.2f} s", flush=True)

with scratch() as folder:
    detector.save(model := folder / "model.fedfraud")
    for rows in (ROWS, 4 * ROWS):
        table_of(rows, 20).to_parquet(data := folder / "rows.parquet")
        seconds, peak = timed_command(
            "score", model, data, "--query", "FROM data", "--out", folder / "s.parquet"
        )
        print(f"score --query, {rows:,} rows: {seconds:.1f} s, {peak} MB", flush=True)
