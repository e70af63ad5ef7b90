"""Default `boost` on ULB over fifty site processes, which need about 12 GB together."""

import time

from sklearn.metrics import average_precision_score

import fedfraud
from fedfraud import submission
from fedfraud_common.job import make_job
from harness import scratch, ulb, warm_cluster

SITES = 50

train, test = ulb()
with scratch() as folder:
    paths = [folder / f"{site}.parquet" for site in range(SITES)]
    for site, path in enumerate(paths):
        train[site::SITES].to_parquet(path, index=False)
    with warm_cluster(paths) as cluster:
        started = time.perf_counter()
        outcome = submission.train(
            cluster.folder.path, make_job({"label": "Class"}), folder, lambda event: None
        )
        seconds = time.perf_counter() - started
precision = average_precision_score(test.Class, fedfraud.Detector(outcome.model).score(test).score)
print(f"{SITES} sites: {seconds:.0f} s, AP {precision:.3f}; {outcome.summary.traffic}")
