"""The service with history and signals on the Handbook's payments, beside XGBoost on ready-made features.

It also measures what a challenger in the shadow costs. Every request is a new payment, in order of time.
`[SECONDS]` is the length of each run.
"""

import json
import sys
import time
from datetime import date
from pathlib import Path

import httpx
import pandas as pd
import xgboost

import fedfraud
from fedfraud.cluster import free_port
from fedfraud.research.experiment import Experiment
from fedfraud.research.folds import Fold
from fedfraud.scoring.serving.switching import switch
from fedfraud_common.job import Job
from harness import XGBOOST_SETTINGS, listening, public, redis_server, scratch, serving
from load import load, write_script

EXPERIMENT = Experiment.load_toml(Path(__file__).with_name("experiments") / "handbook.toml")
JOB = {key: value for key, value in EXPERIMENT.settings.items() if key in Job.model_fields}
JOB |= Fold(start=date(2018, 5, 8)).job_settings
COLUMNS = [*(JOB[role] for role in ("id", "entity", "time", "amount")), *JOB["signals"]]
_MOST_A_SECOND = 20_000


class Stream:
    """Payments that no run has sent yet."""

    def __init__(self, payments, folder, seconds):
        self._payments, self._script, self._seconds = payments, folder / "load.lua", seconds

    def send(self, url, connections):
        piece = self._payments[: self._seconds * _MOST_A_SECOND]
        records = json.loads(piece.to_json(orient="records", date_format="iso"))
        found = load(url, write_script(self._script, records), connections, self._seconds)
        assert found.failed == 0 and found.answered < len(piece)
        self._payments = self._payments[found.answered + connections + 1 :]
        return found


def measure(name, url, stream):
    alone, together = stream.send(url, 1), stream.send(url, 16)
    print(
        f"{name}: p99 {alone.p99_ms:.2f} ms alone; "
        f"{together.rate:,.0f} a second and p99 {together.p99_ms:.2f} ms over 16 connections",
        flush=True,
    )
    return alone, together


def wait_for_the_shadow(url):
    blank = {"records": [dict.fromkeys(COLUMNS)]}
    while (
        "fedfraud_shadow_records_total 0.0" in (text := httpx.get(f"{url}/metrics").text)
        or "shadow" not in text
    ):
        httpx.post(f"{url}/score", json=blank)
        time.sleep(0.1)


def main(seconds=4):
    payments = public("handbook/payments.parquet")[[*COLUMNS, "TX_FRAUD"]]
    past, live = payments[payments.TX_DATETIME < "2018-05-22"], payments[payments.TX_DATETIME >= "2018-05-22"]
    with scratch() as folder:
        model, signals = folder / "model.fedfraud", folder / "signals.fedfraud"
        detector = fedfraud.simulate(past, "TX_FRAUD", sites=4, out=folder, **JOB).model
        fedfraud.simulate(past, "TX_FRAUD", sites=4, seed=1, **JOB).model.save(folder / "challenger")
        past.to_parquet(folder / "past.parquet")

        ready = fedfraud.features(past, model=detector, past=False, signals=signals)[-60_000:]
        features = ready[["TX_AMOUNT", *detector.model.recipe.columns]].fillna(-1).astype(float).round(3)
        trees = len(detector.model.predictor)
        booster = xgboost.train(XGBOOST_SETTINGS, xgboost.DMatrix(features, ready.TX_FRAUD), trees)
        booster.save_model(folder / "peer.json")
        peer, port = Path(__file__).with_name("xgboost_service.py"), free_port()
        with listening([sys.executable, peer, folder / "peer.json", port], port) as url:
            _, theirs = measure(
                f"XGBoost, {trees} trees", url, Stream(pd.concat([features] * seconds), folder, seconds)
            )

        options = ("--past", folder / "past.parquet", "--signals", signals)
        with redis_server(folder) as state, serving(model, *options, "--state", state) as url:
            _, ours = measure("Ours, on Redis", url, Stream(live[COLUMNS], folder, seconds))
            print(f"  ratio {ours.rate / theirs.rate:.2f}")
        with serving(model, *options) as url:
            stream = Stream(live[COLUMNS], folder, seconds)
            plain = measure("Ours, embedded", url, stream)
            print(f"  ratio {plain[1].rate / theirs.rate:.2f}")
            switch(model, folder / "challenger", shadow=True)
            wait_for_the_shadow(url)
            shadowed = measure("With a challenger in the shadow", url, stream)
            alone, together = (
                after.p99_ms / before.p99_ms for before, after in zip(plain, shadowed, strict=True)
            )
            print(f"  p99 is {alone:.2f} times as long alone, and {together:.2f} over 16 connections")
            time.sleep(2)
            lines = httpx.get(f"{url}/metrics").text.splitlines()
            print(
                *(
                    f"  {line}"
                    for line in lines
                    if line.startswith(("fedfraud_shadow_rec", "fedfraud_shadow_sk"))
                ),
                sep="\n",
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
