"""Every model through every interface, on generated inputs of five shapes.

Names of shapes or models as arguments narrow it down. A command's time includes starting Python.
"""

import sys
import time
from contextlib import ExitStack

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
    "large": {"rows": 5_000_000},
    "wide": {"rows": 20_000, "columns": 500},
    "categories": {"rows": 500_000, "merchants": 100_000},
    "many-sites": {"rows": 100_000, "sites": 100},
}
CALLS = {"small": (1000, 20_000), "large": (100_000, 5_000_000)}
GRAPH_MODELS = [name for name, job in JOBS.items() if issubclass(job, GraphJob)]
COLUMNS = ("simulate", "Python", "gRPC", "score", "Python", "evaluate", "serve, ms")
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


def payments(rows, columns=12, merchants=30, sites=None):
    random = np.random.default_rng(rows)
    table = pd.DataFrame(random.standard_normal((rows, columns - 1), np.float32)).add_prefix("x")
    merchant = (random.random(rows) ** 3 * merchants).astype(np.int64)
    odds = 2 * table.x0 + table.x1 * table.x2 + 2 * (table.x3 > 1.5) + 2 * (merchant % 7 == 0)
    names = pd.Categorical.from_codes(merchant, [f"shop {number}" for number in range(merchants)])
    return table.assign(merchant=names, label=random.logistic(size=rows) < odds - (4 if rows < 50_000 else 8))


def seconds_of(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def time_model(model, folder, data, edges, sites, cluster):
    graph, trained = ["--edges", edges] if edges else [], folder / "run" / "model.fedfraud"
    settings, out = {"label": "label", "model": model, **BRIEF.get(model, {})}, ["--out", folder / "run"]
    (job := folder / "job.toml").write_text(tomli_w.dumps(settings))
    warm_up(model)
    frame = pd.read_parquet(data)
    result, in_python = seconds_of(lambda: fedfraud.simulate(frame, sites=sites, edges=edges, **settings))
    times = [timed_command("simulate", data, "--sites", sites, "--job", job, *graph, *out)[0], in_python]
    times.append(timed_command("server", "train", cluster.folder.path, job, *out)[0] if cluster else None)
    times.append(timed_command("score", trained, data, "--out", folder / "scores.parquet", *graph)[0])
    times.append(seconds_of(lambda: result.model.score(frame, edges=edges))[1])
    times.append(timed_command("evaluate", trained, data, *graph)[0])
    if edges:
        return [*times, None]
    body = {"records": frame[:1].to_dict("records")}
    with serving(trained) as url, httpx.Client(base_url=url) as client:
        return [
            *times,
            1000 * median_seconds(lambda: client.post("/score", json=body).raise_for_status(), 200),
        ]


def show(*cells):
    texts = ("-" if cell is None else cell if isinstance(cell, str) else f"{cell:.2f}" for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def time_tables(shape, models):
    table, sites = payments(**SHAPES[shape]), SHAPES[shape].get("sites", SITE_PROCESSES)
    with scratch() as folder, ExitStack() as stack:
        table.to_parquet(data := folder / "all.parquet")
        paths = [folder / f"{site}.parquet" for site in range(SITE_PROCESSES)]
        for site, path in enumerate(paths):
            table[site::SITE_PROCESSES].to_parquet(path, index=False)
        cluster = stack.enter_context(warm_cluster(paths)) if sites == SITE_PROCESSES else None
        for model in models:
            show(shape, model, *time_model(model, folder, data, None, sites, cluster))


def time_graphs(shape, models):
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
            for model in models:
                show(shape, model, *time_model(model, folder, nodes, edges, SITE_PROCESSES, cluster))


def main(words):
    shapes, models = ([name for name in names if name in words] or list(names) for names in (SHAPES, JOBS))
    print(f"fedfraud --help: {np.median([timed_command('--help')[0] for _ in range(9)]):.2f} s\n")
    show("Input", "Model", *COLUMNS)
    for shape in shapes:
        if chosen := [model for model in models if model not in GRAPH_MODELS]:
            time_tables(shape, chosen)
        if shape in CALLS and (chosen := [model for model in models if model in GRAPH_MODELS]):
            time_graphs(shape, chosen)


if __name__ == "__main__":
    main(sys.argv[1:])
