"""A made-up job that a waiting site or coordinator runs by itself, so that its first real one starts warm."""

import gc
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from fedfraud import reports
from fedfraud.simulation.sites import roster_of, run_among
from fedfraud_client.folder import SiteFolder
from fedfraud_common.job import make_job
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.training import Task

_ROWS = 600


def rehearse() -> None:
    """Load the libraries, kernels, validators and report of a default job, on CSV and on Parquet."""
    with tempfile.TemporaryDirectory(prefix="fedfraud-rehearsal-") as scratch:
        root, numbers = Path(scratch), np.random.default_rng(0).random(_ROWS)
        table = pa.table({"x": numbers, "kind": np.where(numbers > 0.5, "a", "b"), "y": (numbers > 0.6) * 1})
        pyarrow.csv.write_csv(table, root / "rows.csv")
        pyarrow.parquet.write_table(table, root / "rows.parquet")
        sites = [
            SiteFolder.create(
                root / kind, f"rehearsal-{kind}", str(root / f"rows.{kind}"), None, {"min_cohort": 2}
            )[0]
            for kind in ("csv", "parquet")
        ]
        for site in sites:
            site.log.disabled = True
        job = make_job({"label": "y", "trees": 9, "depth": 2})
        task = Task("rehearsal", job, roster_of(sites), Progress(), checkpoint=root / "checkpoint")
        reports.publish(run_among(sites, task), root / "results")
    gc.collect()
    gc.freeze()  # All that is loaded now stays, and a job's collections need not walk through it.
