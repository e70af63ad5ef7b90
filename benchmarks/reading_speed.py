"""Reading a card export, beside another checkout: reading_speed.py OTHER_PYTHON [ROWS].

Each side opens the file, judges its columns as `client init` does, and parses those that a job reads.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

READER = """
import json, sys, time
try:
    from fedfraud_client.data.guessing import settle
except ImportError:
    from fedfraud_client.data.screening import screen as settle
from fedfraud_client.data.source import open_table
try:
    from fedfraud_common.features.columns import Kind
except ImportError:
    from fedfraud_common.columns import Kind

def read(path):
    table = open_table(path)
    settle(table)
    kinds = {name: table.kind(name) for name in table.names if name != "id"}
    return len(table.read(kinds | {"card": Kind.IDENTITY, "fraud": Kind.LABEL})["fraud"])

read(sys.argv[1])
started, used = time.perf_counter(), time.process_time()
rows = read(sys.argv[2])
print(json.dumps([rows, time.perf_counter() - started, time.process_time() - used]))
"""


def export(rows):
    random = np.random.default_rng(0)
    return pa.table(
        {
            "id": np.arange(rows),
            "card": 4000_0000_0000_0000 + random.integers(max(1, rows // 50), size=rows),
            "time": pa.array(
                1_767_225_600 + np.sort(random.integers(90 * 86400, size=rows)), pa.timestamp("s")
            ),
            "amount": random.lognormal(4, 1.3, rows).round(2),
            "risk": pa.array(random.normal(size=rows).round(4), mask=random.random(rows) < 0.1),
            "age": random.integers(3000, size=rows),
            "channel": pa.array(["chip", "online", "phone order", "stripe"]).take(
                random.integers(4, size=rows)
            ),
            "fraud": (random.random(rows) < 0.01).astype(np.int8),
        }
    )


other, rows = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 5_000_000
with tempfile.TemporaryDirectory() as folder:
    table = export(rows)
    for suffix, write in ((".csv", pyarrow.csv.write_csv), (".parquet", pyarrow.parquet.write_table)):
        small, large = (Path(folder, name + suffix) for name in ("small", "large"))
        write(table[:3000], small), write(table, large)
        for name, python in (("the other", other), ("this", sys.executable)):
            printed = subprocess.check_output([python, "-c", READER, small, large], cwd=folder)
            read, seconds, processor = json.loads(printed)
            assert read == rows
            print(
                f"{suffix[1:]}, {name} checkout: {seconds:.2f} s, {processor:.2f} processor seconds",
                flush=True,
            )
