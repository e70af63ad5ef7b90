"""Every model, `epsilon`, and history with signals, through every interface, on generated inputs.

Names of shapes or jobs as arguments narrow it down. A command's time includes starting Python.
"""

import json
import sys
import time
from contextlib import ExitStack
from functools import partial

import httpx
import numpy as np
import pandas as pd
import pyarrow.parquet
import tomli_w

import fedfraud
from fedfraud.generators.call_records import call_records
from fedfraud.simulation.warm_up import warm_up
from fedfraud_common.job import JOBS, GraphJob
from harness import median_seconds, scratch, serving, timed_command, warm_cluster

SHAPES = {
    "small": {"rows": 1000},
    "large": {"rows": 2_000_000},
    "wide": {"rows": 20_000, "columns": 500},
    "categories": {"rows": 500_000, "merchants": 100_000},
    "many-sites": {"rows": 100_000, "sites": 100},
}
CALLS = {"small": (1000, 20_000), "large": (100_000, 5_000_000)}
COLUMNS = ("simulate", "Python", "gRPC", "score", "Python", "evaluate", "serve, ms", "estimator", "export")
SITE_PROCESSES = 3
BRIEF = {
    "boost": {"trees": 200},
    "graph-boost": {"trees": 200},
    "forest": {"trees": 20},
    "forest-merge": {"trees": 20, "rounds": 1},
    "cnn": {"rounds": 5},
    "agnn": {"rounds": 10},
}
"""All else is the default."""
MODELS = {name: {"model": name, **BRIEF.get(name, {})} for name in JOBS}
ON_GRAPHS = {name: job for name, job in MODELS.items() if issubclass(JOBS[name], GraphJob)}
ON_TABLES = {name: job for name, job in MODELS.items() if name not in ON_GRAPHS}
ON_TABLES["epsilon"] = {"model": "boost", "epsilon": 1}
ROLES = {"entity": "card_id", "time": "time", "amount": "amount", "signals": ["terminal_id"]}
ON_RAW_PAYMENTS = {"history": MODELS["boost"] | ROLES | {"history": True, "label_delay": 2}}


def payments(rows, columns=12, merchants=30, sites=None):
    random = np.random.default_rng(rows)
    table = pd.DataFrame(random.standard_normal((rows, columns - 1), np.float32)).add_prefix("x")
    merchant = (random.random(rows) ** 3 * merchants).astype(np.int64)
    odds = 2 * table.x0 + table.x1 * table.x2 + 2 * (table.x3 > 1.5) + 2 * (merchant % 7 == 0)
    names = pd.Categorical.from_codes(merchant, [f"shop {number}" for number in range(merchants)])
    return table.assign(merchant=names, label=random.logistic(size=rows) < odds - (4 if rows < 50_000 else 8))


def raw_payments(rows, **shape):
    """Thirty to a card over 60 days, and in order. A card's number, modulo 3, is its row's."""
    random = np.random.default_rng(rows + 1)
    return payments(rows, **shape).assign(
        card_id=random.integers(rows // 90, size=rows) * SITE_PROCESSES + np.arange(rows) % SITE_PROCESSES,
        time=pd.Timestamp("2026-01-01")
        + pd.to_timedelta(np.sort(random.integers(60 * 86400, size=rows)), "s"),
        amount=random.lognormal(4, 1, rows).round(2),
        terminal_id=random.integers(rows // 20, size=rows),
    )


def seconds_of(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def time_job(chosen, folder, data, edges, sites, cluster):
    """A time for each of `COLUMNS`, or None where the interface does not apply."""
    graph, trained = ["--edges", edges] if edges else [], folder / "run" / "model.fedfraud"
    settings, out, times = {"label": "label", **chosen}, ["--out", folder / "run"], [None] * len(COLUMNS)
    (job := folder / "job.toml").write_text(tomli_w.dumps(settings))
    warm_up(chosen["model"])
    frame = pd.read_parquet(data)
    times[0], _ = timed_command("simulate", data, "--sites", sites, "--job", job, *graph, *out)
    _, times[1] = seconds_of(lambda: fedfraud.simulate(frame, sites=sites, edges=edges, **settings))
    if cluster:
        times[2], _ = timed_command("server", "train", cluster.folder.path, job, "--out", folder / "live")
    context, options = {"edges": edges}, graph
    if "history" in chosen:
        signals = folder / "run" / "signals.fedfraud"
        context, options = {"past": False, "signals": signals}, ["--no-past", "--signals", signals]
    times[3], _ = timed_command("score", trained, data, "--out", folder / "scores.parquet", *options)
    _, times[4] = seconds_of(lambda: fedfraud.load(trained).score(frame, **context))
    times[5], _ = timed_command("evaluate", trained, data, *options)
    if edges:
        return times
    bodies = iter(json.loads(frame[:200].to_json(orient="records", date_format="iso")))
    with serving(trained, *options) as url, httpx.Client(base_url=url) as client:
        times[6] = 1000 * median_seconds(
            lambda: client.post("/score", json={"records": [next(bodies)]}).raise_for_status(), 200
        )
    if "history" not in chosen:
        own = {key: value for key, value in chosen.items() if key in ("model", "trees", "rounds")}
        others = {key: value for key, value in chosen.items() if key not in own}
        estimator = fedfraud.FederatedClassifier(n_sites=sites, settings=others, **own)
        _, times[7] = seconds_of(lambda: estimator.fit(frame.drop(columns="label"), frame.label))
    formats = ["onnx", "xgboost"] if chosen["model"] == "boost" else ["onnx"]
    times[8] = max(
        timed_command("export", trained, "--format", each, "--out", folder / f"model.{each}")[0]
        for each in formats
    )
    return times


def show(*cells):
    texts = ("-" if cell is None else cell if isinstance(cell, str) else f"{cell:.2f}" for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def time_tables(shape, jobs, make=payments):
    table, sites = make(**SHAPES[shape]), SHAPES[shape].get("sites", SITE_PROCESSES)
    with scratch() as folder, ExitStack() as stack:
        table.to_parquet(data := folder / "all.parquet")
        paths = [folder / f"{site}.parquet" for site in range(SITE_PROCESSES)]
        for site, path in enumerate(paths):
            table[site::SITE_PROCESSES].to_parquet(path, index=False)
        cluster = stack.enter_context(warm_cluster(paths)) if sites == SITE_PROCESSES else None
        for name, job in jobs.items():
            show(shape, name, *time_job(job, folder, data, None, sites, cluster))


def time_graphs(shape, jobs):
    subscribers, records = CALLS[shape]

    def converted(place, subscribers, records, operator):
        calls, people = call_records(subscribers, records, 7, operator)
        pyarrow.parquet.write_table(calls, folder / "calls.parquet")
        pyarrow.parquet.write_table(people.drop_columns("scheme"), folder / "people.parquet")
        options = ["--subscribers", folder / "people.parquet", "--out", place]
        seconds, _ = timed_command("calls", folder / "calls.parquet", *options)
        return place / "nodes.parquet", place / "edges.parquet", seconds

    with scratch() as folder:
        nodes, edges, seconds = converted(folder / "all", subscribers, records, None)
        show(shape, f"calls, {records:,} records", seconds, *[None] * (len(COLUMNS) - 1))
        thirds = (subscribers // SITE_PROCESSES, records // SITE_PROCESSES)
        own = [converted(folder / str(site), *thirds, site) for site in range(SITE_PROCESSES)]
        with warm_cluster([paths[0] for paths in own], edges=[paths[1] for paths in own]) as cluster:
            for name, job in jobs.items():
                show(shape, name, *time_job(job, folder, nodes, edges, SITE_PROCESSES, cluster))


def main(words):
    every_job = [*ON_TABLES, *ON_RAW_PAYMENTS, *ON_GRAPHS]
    shapes, names = (
        [name for name in known if name in words] or list(known) for known in (SHAPES, every_job)
    )
    print(f"fedfraud --help: {np.median([timed_command('--help')[0] for _ in range(9)]):.2f} s\n")
    show("Input", "Job", *COLUMNS)
    for shape in shapes:
        kinds = [(ON_TABLES, time_tables), (ON_RAW_PAYMENTS, partial(time_tables, make=raw_payments))]
        if shape in CALLS:
            kinds.append((ON_GRAPHS, time_graphs))
        for jobs, measure in kinds:
            if chosen := {name: job for name, job in jobs.items() if name in names}:
                measure(shape, chosen)


if __name__ == "__main__":
    main(sys.argv[1:])
