"""One short `logistic` job on a SuperLink with three SuperNodes, and on our gRPC Grid."""

import sys
import time
from pathlib import Path

import fedfraud
from fedfraud import submission
from fedfraud_common.files import read_toml
from fedfraud_common.job import make_job
from harness import scratch, ulb, warm_cluster

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from superlink import superlink

train, _ = ulb()
with scratch() as folder:
    paths, job = [folder / f"{site}.parquet" for site in range(3)], folder / "job.toml"
    for site, path in enumerate(paths):
        train[site::3].to_parquet(path, index=False)
    job.write_text('label = "Class"\nmodel = "logistic"\n')
    with warm_cluster(paths) as cluster:
        started = time.perf_counter()
        ours = submission.train(cluster.folder.path, make_job(read_toml(job)), folder, lambda event: None)
        our_seconds = time.perf_counter() - started
        for name in cluster.sites:
            cluster.processes[name].terminate()
        with superlink(folder, list(cluster.sites.values())) as run_job:
            started = time.perf_counter()
            run_job(job, folder / "flower")
            their_seconds = time.perf_counter() - started
    theirs = fedfraud.load(folder / "flower" / "model.fedfraud").model
    alike = theirs.model_copy(update={"job_id": ours.model.job_id, "trained": ours.model.trained})
    assert alike.pack() == ours.model.pack()
print(
    f"{ours.summary.traffic.round_trips} round trips: ours {our_seconds:.2f} s, Flower {their_seconds:.0f} s"
)
