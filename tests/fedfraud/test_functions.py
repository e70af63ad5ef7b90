"""The commands as Python functions."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pytest
import xgboost
from sklearn.metrics import average_precision_score

import fedfraud
from support import payments, run

TRAIN, TEST = payments(2000), payments(1500, 1)
CARDS = TEST[:400].assign(card=[f"{number % 9:03}" for number in range(400)])
CALLS = pd.DataFrame(
    {
        "who": ["01", "01", "02"],
        "whom": ["02", "09", "01"],
        "when": ["2026-01-01 10:00"] * 3,
        "long": [5, 7, 9],
    }
)
ROLES = {"subscriber": "who", "other": "whom", "start": "when", "duration": "long"}


@pytest.fixture(scope="module")
def detector():
    return fedfraud.simulate(TRAIN, "fraud", sites=3, trees=16).model


def test_evaluate(detector, tmp_path):
    detector.save(tmp_path / "model")
    result = fedfraud.evaluate(tmp_path / "model", TEST, against=detector, by="channel", out=tmp_path / "out")
    expected = average_precision_score(TEST.fraud, detector.score(TEST).score)
    assert result.metrics.average_precision == pytest.approx(expected)
    assert len(result.segments["channel"]) == 4 and result.against.verdict == "within noise"
    assert json.loads((tmp_path / "out" / "evaluation.json").read_text())["rows"] == len(TEST)
    assert repr(result) == f"<Evaluation of boost on 1,500 rows, average precision {expected:.3f}>"


def test_calibrate(detector):
    assert fedfraud.calibrate(detector, TEST, alert_rate=0.1).score(TEST).alert.mean() == pytest.approx(
        0.1, abs=0.02
    )
    with pytest.warns(UserWarning, match="only the threshold"):
        fedfraud.calibrate(detector, TEST.drop(columns="fraud"), alert_rate=0.1)


def test_features_keep_a_frames_kind_index_and_keys():
    frame = CARDS.sample(frac=1, random_state=0)
    found = fedfraud.features(frame, entity="card", time="time", amount="amount")
    week = [
        ((CARDS.card == row.card) & (row.time - CARDS.time).dt.total_seconds().between(1, 7 * 86400)).sum()
        for row in frame.itertuples()
    ]
    assert found.payments_last_week.tolist() == week
    pd.testing.assert_frame_equal(found.iloc[:, : frame.shape[1]], frame, check_dtype=False)
    assert not found.columns.str.contains("index").any()
    assert isinstance(
        fedfraud.features(pl.from_pandas(CARDS), entity="card", time="time", amount="amount"), pl.DataFrame
    )


def test_calls():
    nodes, edges = fedfraud.calls(
        CALLS, columns=ROLES | {"sms.subscriber": "who"}, also={"sms": CALLS[["who"]]}
    )
    assert nodes.id.tolist() == ["01", "02"] and nodes.columns.str.startswith("sms_").any()
    assert edges[["source", "target"]].to_numpy().tolist() == [["01", "02"], ["01", "09"], ["02", "01"]]


def test_export_as_a_function_and_as_a_command(detector, tmp_path):
    for name in ("model.onnx", "model.json", "model.json"):
        fedfraud.export(detector, tmp_path / name)
    onnx.checker.check_model(tmp_path / "model.onnx")
    assert "risk" in xgboost.Booster(model_file=tmp_path / "model.json").feature_names
    detector.save(tmp_path / "model.fedfraud")
    run("export", tmp_path / "model.fedfraud", "--format", "xgboost")
    assert (tmp_path / "model.xgboost.json").read_bytes() == (tmp_path / "model.json").read_bytes()
    with pytest.raises(fedfraud.FedfraudError, match="not an earlier result"):
        fedfraud.export(detector, tmp_path / "model.fedfraud")


def test_the_package_lists_its_names_and_features_stays_a_function():
    script = (
        "import fedfraud.features.history, fedfraud; from fedfraud.features import calls;"
        "assert fedfraud.features.__name__ == 'features' and callable(fedfraud.calls);"
        "assert {'evaluate', 'FederatedClassifier'} < set(dir(fedfraud)) and 'importlib' not in dir(fedfraud)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert all(callable(getattr(fedfraud, name)) for name in dir(fedfraud))


def test_reprs_are_short(detector):
    result = fedfraud.simulate(TRAIN, "fraud", model="logistic")
    shown = (result, result.metrics, detector, detector.model, fedfraud.evaluate(detector, TEST))
    assert all(re.fullmatch(r"<\w+ .{10,120}>", text) for text in map(repr, shown))


MISTAKES = [
    lambda model: fedfraud.simulate(TRAIN, "fraudd"),
    lambda model: fedfraud.simulate(TRAIN),
    lambda model: fedfraud.simulate(TRAIN, "fraud", model="xgboost"),
    lambda model: fedfraud.simulate(TRAIN, "fraud", model="cnn", strategy="best"),
    lambda model: fedfraud.simulate(TRAIN, "fraud", partition="by:bank"),
    lambda model: fedfraud.simulate(TRAIN, "fraud", time="when"),
    lambda model: fedfraud.simulate(TRAIN, "fraud", time="channel", compare=True),
    lambda model: fedfraud.simulate(TRAIN.assign(time=None), "fraud", time="time", compare=True),
    lambda model: fedfraud.simulate(TRAIN, "fraud", test=TEST.drop(columns="risk")),
    lambda model: fedfraud.simulate(TRAIN, "fraud", test=TEST.drop(columns="fraud")),
    lambda model: fedfraud.simulate(TRAIN, "fraud", edges=CALLS),
    lambda model: fedfraud.simulate(TRAIN.assign(id=TRAIN.index), "fraud", edges=CALLS),
    lambda model: fedfraud.simulate(TRAIN, "fraud", edges={"a": CALLS}),
    lambda model: fedfraud.simulate(TRAIN, "fraud", history=True),
    lambda model: fedfraud.simulate(TRAIN, "fraud", time="time", signals=["shop"]),
    lambda model: fedfraud.simulate(TRAIN.to_numpy(), "fraud"),
    lambda model: model.score(TEST.drop(columns="risk")),
    lambda model: model.score(TEST, reason=1),
    lambda model: model.score(TEST.iloc[0].to_dict()),
    lambda model: fedfraud.evaluate(model, TEST, by="country"),
    lambda model: fedfraud.evaluate(model, TEST.drop(columns="risk")),
    lambda model: fedfraud.evaluate(model.model, TEST),
    lambda model: fedfraud.calibrate(model, TEST.drop(columns="fraud")),
    lambda model: fedfraud.features(TEST, entity="card", time="time", amount="amount"),
    lambda model: fedfraud.features(TEST, time="time"),
    lambda model: fedfraud.features(TEST, model=model),
    lambda model: fedfraud.calls(CALLS),
    lambda model: fedfraud.calls(CALLS, columns=ROLES | {"handset": "who"}),
    lambda model: fedfraud.calls(CALLS, columns=ROLES | {"device": "imei"}),
    lambda model: fedfraud.export(model, "never-written", format="pmml"),
]


@pytest.mark.parametrize("mistake", MISTAKES, ids=range(len(MISTAKES)))
def test_a_users_mistake_is_a_fedfraud_error(detector, mistake):
    with pytest.raises(fedfraud.FedfraudError):
        mistake(detector)


def test_the_pages_examples_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    monkeypatch.chdir(tmp_path)
    table = payments(1500).assign(card_number=np.arange(1500) % 500)
    table.rename(columns={"fraud": "is_fraud"}).to_csv("payments.csv", index=False)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    assert names["search"].best_score_ > 0.4 and names["found"].metrics.roc_auc > 0.8
