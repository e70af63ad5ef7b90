"""An `agnn` epoch beside a GAT's on Sichuan; a graph of a million nodes; ten million call records."""

import time

import numpy as np
import pandas as pd
import pyarrow.csv
import torch

import fedfraud
from fedfraud.generators.call_records import call_records
from fedfraud.research import baselines
from fedfraud_common.features.graph import Graph
from fedfraud_common.job import make_job
from harness import public, scratch, timed_command


def epoch_beside_gat():
    """Ours is a whole round at one site: sampling, the step, the masked sum and the update."""
    nodes, edges, moments = public("sichuan/nodes.parquet"), public("sichuan/edges.parquet"), []

    def note_round(event):
        if event.kind == "round":
            moments.append((time.perf_counter(), event.done))

    fedfraud.simulate(
        nodes, "label", edges=edges, model="agnn", sites=1, validation=0, on_progress=note_round
    )
    ours = (moments[-1][0] - moments[0][0]) / (moments[-1][1] - moments[0][1])

    graph = Graph.of_edges(len(nodes), edges.source.to_numpy(np.int64), edges.target.to_numpy(np.int64))
    inputs = np.arcsinh(nodes.drop(columns=["id", "label"]).fillna(0).to_numpy(np.float32))
    job = make_job({"label": "label", "model": "agnn", "rounds": 10})
    epochs = baselines.epochs(
        "gat", job, inputs, graph, np.array(nodes.label, np.int64), np.ones(len(nodes), bool)
    )
    theirs = np.median(np.diff([time.perf_counter() for _ in epochs]))
    print(f"agnn {ours * 1e3:.0f} ms on one thread; GAT {theirs * 1e3:.0f} ms on {torch.get_num_threads()}")
    print(f"  ratio {theirs / ours:.1f}", flush=True)


def million_nodes(folder, nodes=1_000_000, edges=10_000_000):
    random = np.random.default_rng(0)
    label = random.random(nodes) < 0.1
    features = random.standard_normal((nodes, 20), np.float32) + np.float32(0.2) * label[:, None]
    pd.DataFrame(features).add_prefix("x").assign(id=range(nodes), label=label).to_parquet(
        folder / "n.parquet"
    )
    pd.DataFrame(random.integers(nodes, size=(edges, 2)), columns=["source", "target"]).to_parquet(
        folder / "e.parquet"
    )
    for model, brevity in (("graph-boost", "trees=96"), ("agnn", "rounds=3")):
        options = f"--label label --sites 1 --model {model} --set {brevity} --out {folder / model}"
        seconds, peak = timed_command(
            "simulate", folder / "n.parquet", "--edges", folder / "e.parquet", *options.split()
        )
        print(f"{nodes:,} nodes, {edges:,} edges, {model}, {brevity}: {seconds:.0f} s, {peak} MB", flush=True)


def ten_million_calls(folder, records=10_000_000):
    pyarrow.csv.write_csv(call_records(200_000, records, 0)[0], folder / "calls.csv")
    seconds, peak = timed_command("calls", folder / "calls.csv", "--out", folder / "graph")
    print(f"{records:,} call records as CSV: {seconds:.0f} s, {peak} MB")


if __name__ == "__main__":
    epoch_beside_gat()
    with scratch() as folder:
        million_nodes(folder)
        ten_million_calls(folder)
