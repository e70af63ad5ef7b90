"""What the benchmarks share: the public data, its protocol, timing, and warm federations."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import httpx
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import fedfraud
from fedfraud.cluster import Cluster, free_port

XGBOOST_SETTINGS = {
    "max_depth": 5,
    "eta": 0.1,
    "max_delta_step": 1,
    "objective": "binary:logistic",
    "tree_method": "hist",
}
OUR_SETTINGS = {
    "label": "Class",
    "model": "boost",
    "trees": 200,
    "depth": 5,
    "learning_rate": 0.1,
    "validation": 0,
}


def public(name):
    if "FEDFRAUD_DATA" not in os.environ:
        sys.exit("Set FEDFRAUD_DATA to the folder of the public data sets; see docs/research.md.")
    path = Path(os.environ["FEDFRAUD_DATA"], name)
    return pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)


def split(table, label, seed):
    parts = train_test_split(table, test_size=0.2, stratify=table[label], random_state=seed)
    return [part.reset_index(drop=True) for part in parts]


def ulb(seed=0):
    return split(public("ulb/creditcard.parquet"), "Class", seed)


def enlarged(table, times, seed=0):
    """Copies of ULB's rows, each moved a little, so that no tool gains from repeats."""
    random, features = np.random.default_rng(seed), table.drop(columns="Class").astype(np.float32)
    copies = [
        features + random.standard_normal(features.shape, np.float32) * (0.05 * bool(n)) for n in range(times)
    ]
    return pd.concat([copy.assign(Class=table.Class) for copy in copies], ignore_index=True)


def median_seconds(work, repeats):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def peak_megabytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) // 1024


def timed_command(*arguments):
    """Run the command line, and return its seconds and its peak memory in MB."""
    script = (
        "import atexit; from fedfraud.cli import main;"
        "peak = lambda: open('/proc/self/status').read().split('VmHWM:')[1].split()[0];"
        "atexit.register(lambda: print(peak())); main()"
    )
    started = time.perf_counter()
    printed = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )
    assert printed.returncode == 0, printed.stderr
    return time.perf_counter() - started, int(printed.stdout.split()[-1]) // 1024


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="fedfraud-benchmark-") as folder:
        yield Path(folder)


def warm_up():
    """Fill the cache of compiled kernels, which an installation has after its first job."""
    numbers = np.random.default_rng(0).random(3000)
    fedfraud.simulate(pd.DataFrame({"x": numbers, "y": numbers > 0.8}), "y", sites=3, trees=2)


@contextmanager
def warm_cluster(paths, route=lambda address: None, edges=None, allow=("local-trees", "signals")):
    """A coordinator and a site for each data file, connected and idle. Each has its share of the cores."""
    warm_up()
    with scratch() as root, Cluster(root) as cluster:
        address = route(cluster.folder.settings.address)
        for number, path in enumerate(paths):
            cluster.add_site(
                f"site-{number}",
                path,
                edges and edges[number],
                benefit_report=False,
                address=address,
                allow=list(allow),
            )
        share = str(max(1, len(os.sched_getaffinity(0)) // len(paths)))
        with mock.patch.dict(os.environ, FEDFRAUD_THREADS=share, OMP_NUM_THREADS=share):
            cluster.start()
        outputs = {name: cluster.output(name) for name in cluster.processes}
        while not all(
            "Warmed up" in path.read_text() and "onnected" in path.read_text() for path in outputs.values()
        ):
            time.sleep(0.2)
        yield cluster


@contextmanager
def listening(command, port):
    """Run a service on loopback, and yield its URL once it answers."""
    process = subprocess.Popen([*map(str, command)], stderr=subprocess.DEVNULL)
    try:
        while True:
            assert process.poll() is None, f"{command} has stopped"
            with suppress(httpx.TransportError):
                httpx.get(f"http://127.0.0.1:{port}/health")
                break
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        process.wait()


def serving(model, *options):
    command = [sys.executable, "-m", "fedfraud", "serve", model, *options, "--port", port := free_port()]
    return listening(command, port)


@contextmanager
def redis_server(folder, *, durable=True):
    """Run Redis on loopback, and yield its URL once it answers."""
    options = ["--bind", "127.0.0.1", "--port", port := free_port(), "--dir", folder, "--save", ""]
    options += ["--appendonly", "yes" if durable else "no"]
    with subprocess.Popen(["redis-server", *map(str, options)], stdout=subprocess.DEVNULL) as process:
        try:
            while subprocess.run(["redis-cli", "-p", str(port), "ping"], capture_output=True).returncode:
                assert process.poll() is None, "redis-server has stopped"
            yield f"redis://127.0.0.1:{port}"
        finally:
            process.terminate()
