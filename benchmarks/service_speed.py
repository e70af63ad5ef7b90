"""`fedfraud serve` beside XGBoost behind FastAPI, one ULB record a request, under load from wrk."""

import sys
import threading
from pathlib import Path

import httpx
import xgboost

import fedfraud
from fedfraud.cluster import free_port
from fedfraud.scoring.serving.switching import switch, switch_back
from harness import XGBOOST_SETTINGS, listening, scratch, serving, ulb
from load import load, write_script


def measure(name, url, script):
    latency, throughput = load(url, script, 1, 10), load(url, script, 16, 10)
    assert latency.failed == throughput.failed == 0
    print(
        f"{name}: p99 {latency.p99_ms:.2f} ms alone; {throughput.rate:,.0f} a second over 16 connections",
        flush=True,
    )
    return throughput.rate


def main(seconds_with_a_switch=300):
    train, test = ulb()
    features = train.drop(columns="Class")
    with scratch() as folder:
        script = write_script(folder / "load.lua", test[features.columns][:500].to_dict("records"))
        models = {name: folder / f"{name}.fedfraud" for name in ("boost", "cnn")}
        boost = fedfraud.simulate(train, "Class").model
        boost.save(models["boost"])
        fedfraud.simulate(train, "Class", model="cnn", rounds=2).model.save(models["cnn"])
        trees = len(boost.model.predictor)
        xgboost.train(XGBOOST_SETTINGS, xgboost.DMatrix(features, train.Class), trees).save_model(
            folder / "peer.json"
        )

        peer, port = Path(__file__).with_name("xgboost_service.py"), free_port()
        with listening([sys.executable, peer, folder / "peer.json", port], port) as url:
            theirs = measure(f"XGBoost, {trees} trees", url, script)
        with serving(models["cnn"]) as url:
            measure("cnn", url, script)
        with serving(models["boost"]) as url:
            print(f"  ratio {measure(f'boost, {trees} trees', url, script) / theirs:.2f}", flush=True)
            served = []

            def order(model):
                served.append(httpx.get(f"{url}/health").json()["model"])
                if model:
                    switch(models["boost"], model, force=True)
                else:
                    switch_back(models["boost"])

            for third, model in enumerate((models["cnn"], None), 1):
                threading.Timer(seconds_with_a_switch * third / 3, order, [model]).start()
            _, _, answered, failed = load(url, script, 16, seconds_with_a_switch)
            assert served[1] != served[0] == httpx.get(f"{url}/health").json()["model"]
            print(f"{seconds_with_a_switch} s, to cnn and back: {answered:,} answered, {failed} failed")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
