import gzip
import hashlib
import io
import json
import re
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
import scipy.sparse
import torch
from sklearn.datasets import _openml

import fedfraud
from fedfraud.research import public_data, runs
from fedfraud.research.experiment import Experiment, Run
from fedfraud.scoring.onnx_export import to_onnx
from fedfraud_common.job import JOBS
from support import payments, run, telephone_graph

ROOT = Path(__file__).parents[3]
EXPERIMENT = """
data = "payments.csv"
label = "fraud"
seeds = [0, 1]

[[study]]
name = "depth"
target = 0.8
settings = { trees = 16 }
grid = { depth = [1, 3] }
"""


def test_a_sweep_tabulates_its_runs_and_resumes(tmp_path):
    payments().to_csv(tmp_path / "payments.csv", index=False)
    (tmp_path / "trial.toml").write_text(EXPERIMENT)
    command = ["sweep", tmp_path / "trial.toml", "--data", tmp_path, "--out", tmp_path / "out"]
    assert "0 of 4 runs are done" in run(*command)
    results = sorted((tmp_path / "out" / "runs").iterdir())
    precisions = [json.loads(path.read_text())["test"]["average_precision"] for path in results]
    table = (tmp_path / "out" / "results.md").read_text()
    means = [float(mean) for mean in re.findall(r"^\| \d \| ([\d.]+) ±", table, re.MULTILINE)]
    assert np.mean(means) == pytest.approx(np.mean(precisions), abs=1e-4) and means[0] < means[1]
    assert "rounds to target" in table and "<svg" in (tmp_path / "out" / "depth.svg").read_text()
    results[0].unlink()
    assert "3 of 4 runs are done" in run(*command)
    assert "no study 'width'" in run(*command, "--study", "width", ok=False)


@pytest.mark.parametrize(
    "path", sorted((ROOT / "benchmarks" / "experiments").iterdir()), ids=lambda p: p.stem
)
def test_every_experiment_file_names_known_settings(path):
    experiment = Experiment.load_toml(path)
    of_the_runner = {"sites", "partition", "compare", "imbalance", "noisy_sites"}
    for cell in (cell for study in experiment.study for cell in experiment.cells(study, ROOT)):
        settings = cell.runs[0].settings
        assert (
            settings.keys() - of_the_runner
            <= JOBS.get(settings.get("model", "boost"), JOBS["agnn"]).model_fields.keys()
        )


def test_noisy_sites_keep_their_counts_and_lose_their_signal():
    table = payments(6000)
    noisy = runs._with_noisy_sites(pa.table(table), "fraud", 3, 1, 0).to_pandas()
    sites = noisy["simulated site"]
    assert noisy.fraud.groupby(sites).sum().equals(table.fraud.groupby(sites).sum())
    assert noisy.fraud[sites > 0].equals(table.fraud[sites > 0])
    assert abs(noisy.fraud[sites == 0].corr(noisy.risk)) < 0.1 < table.fraud[sites == 0].corr(table.risk)


@pytest.mark.parametrize("model", ["gcn", "gat", "graphsage"])
def test_a_baseline_learns_from_the_graph(tmp_path, model):
    for name, table in zip(("nodes", "edges"), telephone_graph(), strict=True):
        table.to_parquet(tmp_path / f"{name}.parquet")
    result = runs.carry_out(
        Run(
            data=str(tmp_path / "nodes.parquet"),
            edges=str(tmp_path / "edges.parquet"),
            label="label",
            test_share=0.6,
            seed=0,
            settings={"model": model, "validation": 0.5},
        )
    )
    assert result.test.roc_auc > 0.9  # A node's own hint gives 0.76.


def small_network(inputs):
    return torch.nn.Sequential(torch.nn.Linear(inputs, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))


def test_a_researchers_module_trains_and_is_needed_to_score(tmp_path):
    test = payments(1000, 1)
    result = fedfraud.simulate(payments(), "fraud", module=small_network, rounds=25, test=test, out=tmp_path)
    assert result.metrics.test.roc_auc > 0.9 and len(result.model.model.predictor.parameters) < 1000
    scores = result.model.score(test)
    fedfraud.simulate(payments(), "fraud", module=lambda inputs: torch.nn.Linear(inputs, 2), rounds=1)
    assert result.model.score(test).equals(scores)

    path = tmp_path / "model.fedfraud"
    assert fedfraud.load(path, module=small_network).score(test).equals(scores)
    with pytest.raises(fedfraud.FedfraudError, match="another number of parameters"):
        fedfraud.load(path, module=lambda inputs: torch.nn.Linear(inputs, 2)).score(test)
    with pytest.raises(fedfraud.FedfraudError, match="cannot be exported"):
        to_onnx(result.model.model)
    test.to_csv(tmp_path / "test.csv", index=False)
    assert "module=" in run("score", path, tmp_path / "test.csv", "--out", tmp_path / "scores.csv", ok=False)


@pytest.mark.parametrize(
    ("module", "words"),
    [
        (torch.nn.Linear(3, 2), "takes the number of inputs"),
        (lambda inputs: torch.nn.Linear(inputs, 1), "two logits a row"),
        (lambda inputs: torch.nn.Sequential(torch.nn.BatchNorm1d(inputs), small_network(inputs)), "buffers"),
    ],
)
def test_an_unfit_module_is_refused(module, words):
    with pytest.raises(fedfraud.FedfraudError, match=words):
        fedfraud.simulate(payments(), "fraud", module=module)


def stand_in_for_openml(monkeypatch, tmp_path, table):
    """scikit-learn's own client runs, on OpenML's three kinds of answer."""
    header = "@RELATION cards\n" + "".join(f"@ATTRIBUTE {name} REAL\n" for name in table) + "@DATA\n"
    arff = (header + table.to_csv(index=False, header=False)).encode()
    flags = dict.fromkeys(("is_target", "is_ignore", "is_row_identifier"), "false")
    features = [
        {"index": str(index), "name": name, "data_type": "numeric", "number_of_missing_values": "0", **flags}
        for index, name in enumerate(table)
    ]
    description = {"id": "42175", "name": "cards", "version": "1", "status": "active", "format": "ARFF"}
    description |= {"description": "", "url": "https://openml.invalid/cards.arff"}
    description["md5_checksum"] = hashlib.md5(arff).hexdigest()
    answers = {
        "data/42175": {"data_set_description": description},
        "features/42175": {"data_features": {"feature": features}},
        "qualities/42175": {"data_qualities": {"quality": []}},
    }

    def urlopen(request, *_, **__):
        found = [
            json.dumps(answer).encode() for end, answer in answers.items() if request.full_url.endswith(end)
        ]
        response = io.BytesIO(gzip.compress(found[0] if found else arff, 1))
        response.info = lambda: {"Content-Encoding": "gzip"}
        return response

    monkeypatch.setattr(_openml, "urlopen", urlopen)
    monkeypatch.setenv("SCIKIT_LEARN_DATA", str(tmp_path / "cache"))


def test_ulbs_published_file_has_the_totals_that_are_checked(tmp_path, real_data):
    ulb = pd.read_parquet(real_data / "ulb" / "creditcard.parquet")
    ulb[[f"V{number}" for number in range(2, 29)]] = np.float32(0)  # A shorter text parses sooner.
    pyarrow.csv.write_csv(pa.table(ulb), tmp_path / "creditcard.csv")
    (path,) = public_data.prepare("ulb", tmp_path, tmp_path / "data")
    pd.testing.assert_frame_equal(pd.read_parquet(path), ulb)


def test_ulb_is_fetched_and_checked(tmp_path, monkeypatch, real_data):
    ulb = pd.read_parquet(real_data / "ulb" / "creditcard.parquet")[:1000]  # ARFF is slow to parse.
    stand_in_for_openml(monkeypatch, tmp_path, ulb)
    with pytest.raises(fedfraud.FedfraudError, match="'rows': 1000,"):
        public_data.prepare("ulb", None, tmp_path / "data")
    totals = {"rows": 1000, "frauds": 2, "cents": round(100 * ulb.Amount.sum()), "seconds": ulb.Time.sum()}
    monkeypatch.setattr(public_data, "_ULB_TOTALS", totals)
    (path,) = public_data.prepare("ulb", None, tmp_path / "data")
    pd.testing.assert_frame_equal(pd.read_parquet(path), ulb)


def test_other_rows_than_ulbs_are_refused_and_so_is_no_network(tmp_path, monkeypatch):
    table = pd.DataFrame({"Time": [0, 1], "Amount": [1.5, 2], "Class": [0, 1]})
    table.to_csv(tmp_path / "creditcard.csv", index=False)
    assert "'frauds': 1," in run("data", "ulb", "--from", tmp_path, "--out", tmp_path / "data", ok=False)

    def unreachable(*_, **__):
        raise URLError("no route")

    monkeypatch.setattr(public_data, "fetch_openml", unreachable)
    with pytest.raises(fedfraud.FedfraudError, match="give --from"):
        public_data.prepare("ulb", None, tmp_path / "data")
    assert not (tmp_path / "data").exists()


def test_published_files_become_the_experiments_files(tmp_path):
    def converted(name):
        return [
            pd.read_parquet(path).to_dict("list") for path in public_data.prepare(name, tmp_path, tmp_path)
        ]

    (tmp_path / "all_feat_with_label.csv").write_text("phone_no_m,calls,label\nab,3,0\ncd,5,1\nef,7,0\n")
    scipy.sparse.save_npz(
        tmp_path / "node_adj_sparse.npz", scipy.sparse.csr_matrix([[1, 1, 0], [1, 0, 0], [0, 1, 0]])
    )
    assert converted("sichuan") == [
        {"id": [0, 1, 2], "calls": [3, 5, 7], "label": [0, 1, 0]},
        {"source": [0, 1], "target": [1, 2]},
    ]
    (tmp_path / "nodes.tsv").write_text("id\teducation\tbanned\n0\te1\t1\n1\te2\t0\n")
    (tmp_path / "edges.tsv").write_text("source\ttarget\n0\t1\n")
    assert converted("tolokers") == [
        {"id": [0, 1], "education": ["e1", "e2"], "label": [1, 0]},
        {"source": [0], "target": [1]},
    ]
    names = ["id", *(f"V{number}" for number in range(1, 29)), "Amount", "Class"]
    pd.DataFrame(dict.fromkeys(names, range(200))).to_csv(tmp_path / "creditcard_2023.csv", index=False)
    assert converted("ulb2023") == [{name: [0, 80, 160] for name in names[1:]}]
