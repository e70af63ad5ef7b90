"""Default `boost` on ULB over 4 and 50 site processes, which need about 12 GB, and over 100 simulated sites.

    python benchmarks/many_sites.py [PYTHON]

PYTHON is that of another fedfraud's environment, which is then measured too, each case in turn.
"""

import json
import subprocess
import sys
import time

from sklearn.metrics import average_precision_score

import fedfraud
from fedfraud import submission
from fedfraud_common.job import make_job
from harness import scratch, ulb, warm_cluster, warm_up

CASES = {"4 site processes": 4, "50 site processes": 50, "100 simulated sites": 100}


def measure(sites):
    """The first job after the processes have started."""
    train, test = ulb()
    if sites == 100:
        warm_up()
        started = time.perf_counter()
        result = fedfraud.simulate(train, "Class", sites=sites)
        seconds, detector, summary = time.perf_counter() - started, result.model, result.metrics
    else:
        with scratch() as folder:
            paths = [folder / f"{site}.parquet" for site in range(sites)]
            for site, path in enumerate(paths):
                train[site::sites].to_parquet(path, index=False)
            with warm_cluster(paths, allow=()) as cluster:
                started, job = time.perf_counter(), make_job({"label": "Class"})
                outcome = submission.train(cluster.folder.path, job, folder / "out", lambda event: None)
                seconds, detector = time.perf_counter() - started, fedfraud.Detector(outcome.model)
                summary = outcome.summary
    return {
        "seconds": seconds,
        "AP": average_precision_score(test.Class, detector.score(test).score),
        "trees grown": summary.history[-1].number,
        "round trips": summary.traffic.round_trips,
        "MB from sites": summary.traffic.bytes_from_sites / 1e6,
    }


def in_process_of(python, sites):
    with scratch() as elsewhere:  # Or `-m fedfraud` would find the working folder's package.
        command = [python, __file__, "--sites", str(sites)]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=elsewhere).stdout)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--sites"]:
        print(json.dumps(measure(int(sys.argv[2]))))
        sys.exit()
    for case, sites in CASES.items():
        for who, python in zip(
            ("this fedfraud", "the other"), (sys.executable, *sys.argv[1:2]), strict=False
        ):
            figures = in_process_of(python, sites)
            print(
                f"{case}, {who}:",
                ", ".join(f"{value:.4g} {name}" for name, value in figures.items()),
                flush=True,
            )
