"""One masked sum of 64 numbers among four site processes, over mutual TLS, audit log included."""

import time

import numpy as np

from fedfraud.cluster import Cluster
from fedfraud.generators.cards import card_payments
from fedfraud.output import write_table
from fedfraud_common.features.columns import Kind
from fedfraud_common.features.schema import Input
from fedfraud_common.job import make_job
from fedfraud_common.protocol.questions import CountCells
from fedfraud_server.grids.grpc_grid import GrpcGrid
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.secagg.federation import Federation
from harness import median_seconds, scratch

with scratch() as root, Cluster(root) as cluster:
    write_table(card_payments(500, 0).to_batches(), data := root / "payments.parquet")
    for number in range(4):
        cluster.add_site(f"site-{number}", data)
    cluster.start(*cluster.sites)
    while not all("Warmed up" in cluster.output(name).read_text() for name in cluster.sites):
        time.sleep(0.2)
    with GrpcGrid(cluster.folder) as grid:
        federation = Federation(
            grid, "round-trip", make_job({"label": "is_fraud"}), cluster.folder.roster(), Progress()
        )
        federation.use_columns({"is_fraud": Kind.LABEL, "amount": Kind.NUMBER})
        question = CountCells(
            inputs=(Input(column="amount", view="number"),), starts=(np.zeros(1, np.int64),), level=1
        )
        assert 1800 < federation.sum(question)["cards"].sum() < 2200
        times = 1000 * np.array([median_seconds(lambda: federation.sum(question), 1) for _ in range(1000)])
print(f"median {np.median(times):.2f} ms, p99 {np.quantile(times, 0.99):.2f} ms")
