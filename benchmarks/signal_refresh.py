"""`server signals` over ten site processes: its time, and how its bytes follow the frauds.

Usage: signal_refresh.py [FLAGGED_KEYS]
"""

import sys
import time

import numpy as np
import pandas as pd

from fedfraud import submission
from fedfraud_common.features.signals import SIGNALS_FILE, SignalTable
from fedfraud_common.job import make_job
from harness import scratch, warm_cluster

SITES, FRAUDS_A_KEY, LEGITIMATE_A_FRAUD = 10, 2, 9
FLAGGED = int(sys.argv[1]) if sys.argv[1:] else 100_000
JOB = make_job({"label": "fraud", "time": "time", "signals": ["merchant_id"], "label_delay": 7})


def write_exports(paths, flagged, digits):
    random = np.random.default_rng(0)
    keys = random.choice(10**digits, flagged, replace=False).repeat(FRAUDS_A_KEY)
    merchants = np.r_[keys, random.integers(10**digits, size=LEGITIMATE_A_FRAUD * len(keys))]
    seconds = pd.to_timedelta(random.integers(37 * 86400, size=len(merchants)), "s")
    table = pd.DataFrame(
        {
            "time": pd.Timestamp("2026-01-01") + seconds,
            "merchant_id": merchants,
            "fraud": (np.arange(len(merchants)) < len(keys)).astype(int),
        }
    ).sample(frac=1, random_state=0)
    for site, path in enumerate(paths):
        table[site::SITES].to_parquet(path, index=False)


def bytes_sent(cluster):
    return sum(entry.reply_bytes for site in cluster.sites.values() for entry, _ in site.audit.verified())


with scratch() as folder:
    write_exports(paths := [folder / f"{site}.parquet" for site in range(SITES)], FLAGGED, 6)
    with warm_cluster(paths) as cluster:
        for flagged, digits in ((FLAGGED, 6), (FLAGGED, 18), (FLAGGED // 10, 18)):
            write_exports(paths, flagged, digits)
            before, started = bytes_sent(cluster), time.perf_counter()
            submission.refresh_signals(cluster.folder.path, JOB, lambda event: None)
            seconds, sent = time.perf_counter() - started, (bytes_sent(cluster) - before) / SITES / 1e6
            table = SignalTable.load(cluster.sites["site-0"].path / SIGNALS_FILE)
            assert (len(np.unique(table.keys)), table.frauds.sum()) == (flagged, flagged * FRAUDS_A_KEY)
            print(f"{flagged:,} flagged keys out of 10^{digits}: {seconds:.1f} s, {sent:.2f} MB a site")
