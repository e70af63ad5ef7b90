"""Four site processes on ULB: `boost`, masked and over TLS, beside XGBoost's federated plugin.

Each is timed on its first job, once its processes have started and connected, in turns. Names of `CASES`
as arguments narrow it down.

The plugin listens on every interface, so run this in a network namespace of its own:

    unshare --net --map-root-user sh -c 'ip link set lo up && python benchmarks/boost_speed.py'
"""

import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import xgboost
from sklearn.metrics import average_precision_score

import fedfraud
from delay import delayed
from fedfraud import submission
from fedfraud.cluster import free_port
from fedfraud_common.job import make_job
from harness import OUR_SETTINGS, enlarged, peak_megabytes, scratch, ulb, warm_cluster

SITES, REPEATS = 4, 3
CASES = {"plain": (1, None), "tenfold": (10, None), "delayed": (1, delayed)}
PARTY = [sys.executable, str(Path(__file__).with_name("xgboost_party.py"))]


def time_xgboost(paths, test, route):
    port, model = free_port(), paths[0].with_name("xgboost.json")
    server = subprocess.Popen(
        [*PARTY, "server", str(port), str(SITES)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    dialled = route(f"127.0.0.1:{port}").split(":")[1]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    sites = [
        subprocess.Popen([*PARTY, "site", *map(str, (dialled, SITES, rank, path, model))], **pipes)
        for rank, path in enumerate(paths)
    ]
    try:
        for site in sites:
            next(line for line in site.stdout if line == "ready\n")
        started = time.perf_counter()
        for site in sites:
            site.stdin.write("\n")
        next(line for line in sites[0].stdout if line == "done\n")
        seconds = time.perf_counter() - started
    finally:
        for process in (*sites, server):
            process.kill()
            process.wait()
    scores = xgboost.Booster(model_file=model).inplace_predict(test.drop(columns="Class"))
    return seconds, average_precision_score(test.Class, scores)


def time_ours(cluster, test):
    started = time.perf_counter()
    outcome = submission.train(
        cluster.folder.path, make_job(OUR_SETTINGS), cluster.root / "out", lambda event: None
    )
    seconds = time.perf_counter() - started
    return (
        seconds,
        average_precision_score(test.Class, fedfraud.Detector(outcome.model).score(test).score),
        outcome.summary.traffic,
    )


def report(name, runs):
    seconds, precisions = ([run[place] for run in runs] for place in (0, 1))
    print(f"  {name:8} {np.median(seconds):.2f} s of {np.round(seconds, 2)}, AP {np.mean(precisions):.3f}")
    return np.median(seconds)


def main():
    interfaces = {name for _, name in socket.if_nameindex()} - {"sit0", "tunl0", "ip6tnl0"}
    if interfaces != {"lo"}:
        sys.exit(__doc__)
    train, test = ulb()
    for times, route in (CASES[name] for name in sys.argv[1:] or CASES):
        with scratch() as folder:
            table, paths = enlarged(train, times), [folder / f"{site}.parquet" for site in range(SITES)]
            for site, path in enumerate(paths):
                table[site::SITES].to_parquet(path, index=False)
            ours, theirs = [], []
            for _ in range(1 if route else REPEATS):
                with warm_cluster(paths, route or str) as cluster:
                    ours.append(time_ours(cluster, test))
                    peaks = [peak_megabytes(process.pid) for process in cluster.processes.values()]
                theirs.append(time_xgboost(paths, test, route or str))
            print(f"{len(table):,} rows" + (", with 30 ms more a round trip" if route else ""))
            our_seconds, their_seconds = (report(*each) for each in (("fedfraud", ours), ("XGBoost", theirs)))
            print(f"  ratio {their_seconds / our_seconds:.2f}; {ours[0][2]}")
            print(f"  peak MB: coordinator {peaks[0]}, largest site {max(peaks[1:])}", flush=True)


if __name__ == "__main__":
    main()
