"""Made-up tables, and federations of real site folders, for the tests."""

import logging
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from fedfraud.cluster import Cluster
from fedfraud_client.folder import KEY, SiteFolder
from fedfraud_client.gate import Gate
from fedfraud_client.transport.app import client_app
from fedfraud_common.job import make_job
from fedfraud_common.protocol import flower
from fedfraud_common.secagg import identity
from fedfraud_common.secagg.roster import Roster
from fedfraud_server.app import run_task
from fedfraud_server.grids.in_process import InProcessGrid
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.training import Task
from forked import Forked, server_address
from stored.keys import key_of

QUICK = {
    "boost": {"trees": 24},
    "forest": {"trees": 8, "depth": 5},
    "tree": {"depth": 4},
    "forest-merge": {"trees": 6, "rounds": 2, "depth": 5},
    "tree-merge": {"rounds": 2, "depth": 4},
    "logistic": {},
    "cnn": {"rounds": 3},
}


def payments(rows=3000, seed=0):
    """Fraud is likelier with a high `risk`, a large amount, and online. `noise` means nothing."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "time": pd.Timestamp("2026-01-01") + pd.to_timedelta(random.integers(90 * 86400, size=rows), "s"),
            "amount": random.lognormal(4, 1.3, rows).round(2),
            "risk": random.normal(size=rows).round(4),
            "noise": np.where(random.random(rows) < 0.1, np.nan, random.normal(size=rows).round(4)),
            "channel": random.choice(["chip", "online", "phone order", "stripe"], rows),
        }
    )
    odds = 2.5 * table.risk + 0.8 * np.log(table.amount) + 2 * (table.channel == "online") - 8
    return table.assign(fraud=(random.logistic(size=rows) < odds).astype(int))


def telephone_graph(nodes=900, seed=0, classes=2):
    """Nodes mostly call their own class, and `hint` is so noisy that the neighbours' hints matter."""
    random = np.random.default_rng(seed)
    label = random.choice(classes, nodes, p=[0.7, 0.3] if classes == 2 else [0.5, 0.25, 0.25])
    table = pd.DataFrame({"id": [f"+0{n:07}" for n in range(nodes)], "label": label})
    for number in range(1, classes):
        table[f"hint_{number}"] = ((label == number) + random.normal(size=nodes)).round(4)
    source, target = random.integers(nodes, size=(2, 30 * nodes))
    kept = (label[source] == label[target]) | (random.random(len(source)) < 0.1)
    return table, pd.DataFrame(
        {"source": table.id.to_numpy()[source[kept]], "target": table.id.to_numpy()[target[kept]]}
    )


class RecordingGrid(InProcessGrid):
    """Keeps every request's parts, and every reply as it would cross the network."""

    def __init__(self, app, nodes):
        super().__init__(app, nodes)
        self.exchanges = []

    def send_and_receive(self, messages, *, timeout=None):
        requests = {message.metadata.dst_node_id: message for message in messages}
        for reply in super().send_and_receive(requests.values(), timeout=timeout):
            self.exchanges.append((requests[reply.metadata.src_node_id], reply))
            yield reply


class Consortium:
    """Real site folders, with their default policy, whose gates answer in this process."""

    def __init__(self, root, tables, **settings):
        self.root, self.sites = root, {}
        for number, table in enumerate(tables):
            self.add(f"bank-{'abcdefghijkl'[number]}", table, **settings)

    def add(self, name, table, edges=None, **settings):
        path = self.root / f"{name}.csv"
        path.write_text(table if isinstance(table, str) else table.to_csv(index=False))
        self.sites[name], _ = SiteFolder.create(self.root / name, name, str(path), edges, settings)
        self.sites[name].key = key_of(name)  # A site's noise follows from its key, and tests must repeat.
        (self.root / name / KEY).write_bytes(identity.key_to_pem(key_of(name)))
        self.sites[name].log.setLevel(logging.INFO)

    @property
    def roster(self):
        return Roster(keys={name: identity.public_text(site.key) for name, site in self.sites.items()})

    def train(self, grid_type=RecordingGrid, job_id=None, checkpoint=None, **settings):
        job = make_job({"label": "fraud", **QUICK.get(settings.get("model", "boost"), {}), **settings})
        self.gates = {flower.node_id(name): Gate(site) for name, site in self.sites.items()}
        task = Task(
            job_id or f"job-{time.monotonic_ns()}", job, self.roster, Progress(), checkpoint=checkpoint
        )
        with grid_type(client_app(lambda context: self.gates[context.node_id]), self.gates) as self.grid:
            return run_task(self.grid, task)


def thirds(table):
    return [table.iloc[start::3] for start in range(3)]


def forked():
    """The words that run `fedfraud` in a process forked from a warm one."""
    return [sys.executable, "-S", str(Path(__file__).with_name("forked.py")), server_address()]


def cold(prelude=""):
    """The words that run `fedfraud` in a new interpreter, as a user does, after any code in `prelude`."""
    return [
        sys.executable,
        "-c",
        f"{prelude}\nimport runpy; runpy.run_module('fedfraud', run_name='__main__')",
    ]


def start(*arguments, log, **options):
    """Start a forked command that appends its output to `log`, and return its process."""
    with log.open("ab") as output:
        return Forked(server_address(), arguments, output, output, **options)


class ForkedCluster(Cluster):
    def run(self, name, *command):
        self.processes[name] = start(*command, log=self.output(name))


def run(*arguments, ok=True, **options):
    """Run the command line, and return all that it printed."""
    words = [*forked(), *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, text=True, timeout=300, **options)
    printed = done.stdout + done.stderr
    assert "Traceback" not in printed, printed
    assert (done.returncode == 0) == ok, printed
    return printed


def eventually(condition, seconds=90):
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.02)
    return result
