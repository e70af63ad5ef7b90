"""`simulate`, `score` and `inspect`, from Python and from the command line."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import average_precision_score
from sklearn.model_selection import train_test_split

import fedfraud
from fedfraud.simulation import partitions
from fedfraud_client.data.source import open_table
from fedfraud_common.features.columns import Kind
from support import QUICK, payments, run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    for name, seed in (("train", 0), ("test", 1)):
        payments(3000, seed).assign(ref=[f"{n:05}" for n in range(3000)]).to_csv(
            folder / f"{name}.csv", index=False
        )
    (folder / "job.toml").write_text('label = "Fraud"\nid = "ref"\ntrees = 500\n')
    printed = run(
        "simulate",
        "train.csv",
        "--job",
        "job.toml",
        "--out",
        "out",
        "--sites",
        3,
        "--test",
        "test.csv",
        "--compare",
        "--set",
        "trees=40",
        "--set",
        "alert_rate=0.05",
        cwd=folder,
    )
    assert "site-3 alone" in printed and "report.html" in printed
    return folder


def test_simulate_writes_its_three_files_and_true_metrics(folder):
    assert sorted(path.name for path in (folder / "out").iterdir()) == [
        "metrics.json",
        "model.fedfraud",
        "report.html",
    ]
    metrics = json.loads((folder / "out" / "metrics.json").read_text())
    scores = fedfraud.load(folder / "out" / "model.fedfraud").score(payments(3000, 1)).score
    assert metrics["test"]["average_precision"] == pytest.approx(
        average_precision_score(payments(3000, 1).fraud, scores)
    )
    assert metrics["validation"]["alert_rate"] == pytest.approx(0.05, abs=0.005)
    assert metrics["comparison"]["pooled"] == metrics["test"]
    assert len(metrics["comparison"]["alone"]) == 3 and next(iter(metrics["useful_columns"])) == "risk"


def test_files_and_frames_of_every_kind_score_alike(folder):
    detector, frame = (
        fedfraud.load(folder / "out" / "model.fedfraud"),
        payments(3000, 1).set_axis(range(7, 3007)),
    )
    expected = detector.score(frame)
    assert expected.index.equals(frame.index) and list(expected) == ["score", "alert"]
    polars = detector.score(pl.from_pandas(frame))
    assert isinstance(polars, pl.DataFrame)
    for scores in (polars, detector.score(pa.table(frame)), detector.score(folder / "test.csv")):
        assert (np.array(scores["score"]) == expected.score).all()
    for name, read in (
        ("s.csv", lambda p: pd.read_csv(p, dtype={"ref": str})),
        ("s.parquet", pd.read_parquet),
    ):
        run("score", "out/model.fedfraud", "test.csv", "--out", name, cwd=folder)
        written = read(folder / name)
        assert list(written) == ["ref", "score", "alert"] and written.ref[12] == "00012"
        assert (written[["score", "alert"]].to_numpy() == expected.to_numpy()).all()
    assert detector.score(frame[:0]).empty


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("score out/model.fedfraud bad.csv --out kept.csv", "row 3001, column 'amount'"),
        ("score out/model.fedfraud test.csv --out test.csv", "also an input"),
        ("score out/model.fedfraud nowhere.csv --out kept.csv", "no data file"),
        ("score nothing test.csv --out kept.csv", "No such file"),
        ("score out/model.fedfraud job.toml --out kept.csv", "job.toml lacks columns that the model needs"),
        ("simulate train.csv --label fruad --out new", "no column 'fruad'; it has time"),
        ("simulate train.csv --label fraud --out kept.csv", "not a writable folder"),
        ("simulate train.csv --label fraud --out new --sites 501", "1 to 500 sites"),
        ("server status .", "not a coordinator's folder"),
    ],
)
def test_a_mistake_gives_a_short_message_and_harms_no_file(folder, arguments, words):
    payments(3000).astype({"amount": str}).assign(amount=lambda t: [*t.amount[:-1], "lots"]).to_csv(
        folder / "bad.csv", index=False
    )
    (folder / "kept.csv").write_text("earlier")
    before = sorted(folder.iterdir())
    assert words in run(*arguments.split(), ok=False, cwd=folder)
    assert ((folder / "kept.csv").read_text(), sorted(folder.iterdir())) == ("earlier", before)


def test_scoring_trees_loads_no_training_library_and_flower_is_silenced(folder):
    script = (
        "import os, sys, fedfraud; fedfraud.load('out/model.fedfraud').score('test.csv');"
        "print([m for m in ('torch', 'sklearn', 'flwr', 'grpc') if m in sys.modules]);"
        "from flwr.supercore import telemetry; print(telemetry.FLWR_TELEMETRY_ENABLED)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True).split() == [
        "[]",
        "0",
    ]


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    table = (
        payments()
        .rename(columns={"risk": "=risk"})
        .assign(**{"@ref": (["=1+1", "+cmd", "-5", "+4479"] * 750)})
    )
    fedfraud.simulate(table, "fraud", id="@ref", trees=8, out=tmp_path)
    table.to_parquet(tmp_path / "in.parquet")
    run(
        "score",
        tmp_path / "model.fedfraud",
        tmp_path / "in.parquet",
        "--reasons",
        1,
        "--out",
        tmp_path / "out.csv",
    )
    written = pd.read_csv(tmp_path / "out.csv", dtype=str)
    assert written["'@ref"][:4].tolist() == ["'=1+1", "'+cmd", "-5", "+4479"]
    assert "'=risk" in set(written.reason_1)


@pytest.mark.parametrize("model", QUICK)
def test_reasons_find_a_planted_cause(model):
    table = payments(4000)
    table["fraud"] = ((table.amount > 500) | (table.risk > 1.6)).astype(int)
    detector = fedfraud.simulate(
        table, "fraud", sites=3, model=model, **QUICK[model] | ({"rounds": 12} if model == "cnn" else {})
    ).model
    cases = payments(2, 1).assign(amount=[4000.0, 50.0], risk=[0.0, 3.0])
    found = detector.score(cases, reasons=3)
    assert (found.reason_1.tolist(), found.value_1.tolist()) == (["amount", "risk"], ["4000", "3"])
    assert (found.score == detector.score(cases).score).all()


def test_a_trees_rules_give_its_scores(tmp_path):
    table = payments().drop(columns="time").assign(channel=lambda t: t.channel.str.replace(" ", "_"))
    table.to_csv(tmp_path / "data.csv", index=False)
    scores = fedfraud.simulate(table, "fraud", model="tree", depth=5, out=tmp_path).model.score(table).score
    card, rules = run("inspect", tmp_path / "model.fedfraud", "--data", tmp_path / "data.csv").split("\n\n")
    assert "Members: site-1" in card and "online" in rules

    def holds(condition, row):
        name, *words = condition.split(" ", 3)
        value = row[name]
        if words[0] == ">=":
            return np.float32(value) >= np.float32(words[1]) or (len(words) > 2 and np.isnan(value))
        if len(words) == 2:
            return np.isnan(value) == (words[1] == "missing")
        return (value in words[2].removeprefix("of ").split(", ")) == (words[1] == "one")

    def follow(lines, row):
        if lines[0].startswith("score"):
            return float(lines[0].split()[1].rstrip(","))
        middle = lines.index("else:")
        return follow(
            [line[4:] for line in (lines[1:middle] if holds(lines[0][3:-1], row) else lines[middle + 1 :])],
            row,
        )

    np.testing.assert_allclose(
        [follow(rules.splitlines(), row) for row in table[:300].to_dict("records")], scores[:300], rtol=0.01
    )


def test_partitions_differ_in_the_way_that_they_say():
    kinds = {"risk": Kind.NUMBER, "fraud": Kind.LABEL}
    table = payments(8000)
    groups = {
        name: table.groupby(partitions.deal(name, open_table(table).read(kinds), kinds, 8, 0))
        for name in ("iid", "unequal", "dirichlet", "kmeans")
    }
    assert all(len(sites) == 8 for sites in groups.values())
    assert set(groups["iid"].size()) == {1000} and groups["unequal"].size().std() > 300
    assert groups["dirichlet"].fraud.mean().std() > 5 * groups["iid"].fraud.mean().std()
    assert groups["kmeans"].risk.std().mean() < 0.4
    assert fedfraud.simulate(table, "fraud", partition="by:Channel", trees=1).metrics.sites == 4


def test_ulb_over_six_k_means_sites(real_data):
    table = pd.read_parquet(real_data / "ulb" / "creditcard.parquet")
    train, test = train_test_split(table, test_size=0.2, stratify=table.Class, random_state=0)
    result = fedfraud.simulate(train, "Class", sites=6, partition="kmeans", test=test)
    assert result.metrics.test.average_precision > 0.8
    assert len(result.model.model.encoder.kinds) == 30


def test_help_is_plain_text():
    printed = run("sweep", "--help")
    assert "[required]" in printed and "\\" not in printed
