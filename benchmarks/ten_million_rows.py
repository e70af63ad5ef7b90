"""Peak memory of a site that trains on ten million rows of 30 columns, and of `score` on the same rows."""

import time

import pyarrow as pa
import pyarrow.parquet

from fedfraud import submission
from fedfraud_common.job import make_job
from harness import OUR_SETTINGS, enlarged, peak_megabytes, scratch, timed_command, ulb, warm_cluster

train, test = ulb()
with scratch() as folder:
    large, small, model = folder / "large.parquet", folder / "small.parquet", folder / "model.fedfraud"
    pieces = (pa.table(enlarged(train, 4, seed)) for seed in range(11))
    with pyarrow.parquet.ParquetWriter(
        large, pa.table(enlarged(train[:1], 1)).schema, use_dictionary=False
    ) as writer:
        for piece in pieces:
            writer.write_table(piece)
    test[:1000].to_parquet(small)
    rows = pyarrow.parquet.read_metadata(large).num_rows
    with warm_cluster([large, small, small]) as cluster:
        started = time.perf_counter()
        submission.train(
            cluster.folder.path, make_job(OUR_SETTINGS | {"validation": 0.1}), folder, lambda event: None
        )
        seconds, peak = time.perf_counter() - started, peak_megabytes(cluster.processes["site-0"].pid)
    print(f"boost, a site of {rows:,} rows: {seconds:.0f} s, {peak} MB", flush=True)
    for path, count in ((small, 1000), (small, 1000), (large, rows)):
        seconds, peak = timed_command("score", model, path, "--out", folder / "scores.csv")
        print(f"score, {count:,} rows: {seconds:.2f} s, {peak} MB")
