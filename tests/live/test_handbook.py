"""The Fraud Detection Handbook's first fold, from raw columns, through real processes."""

import json
from datetime import date
from pathlib import Path

import pandas as pd
import pytest
import tomli_w

from fedfraud.cluster import Cluster
from fedfraud.research.experiment import Experiment
from fedfraud.research.folds import Fold
from fedfraud_common.job import Job
from support import run

FOLD = Fold(start=date(2018, 7, 25))
EXPERIMENT = Experiment.load_toml(Path(__file__).parents[2] / "benchmarks" / "experiments" / "handbook.toml")
JOB = {key: value for key, value in EXPERIMENT.settings.items() if key in Job.model_fields}
JOB |= FOLD.job_settings | {"label": EXPERIMENT.label}


@pytest.mark.slow
def test_four_banks_train_refresh_and_evaluate(real_data, tmp_path):
    table = pd.read_parquet(real_data / "handbook" / "payments.parquet")
    seconds = (table.TX_DATETIME - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    rows = FOLD.rows(seconds, table.TX_FRAUD.to_numpy(), table.CUSTOMER_ID.to_numpy() + 1)
    past, tested = table[rows.past], table[rows.later & ~rows.blocked]
    assert (len(tested), tested.TX_FRAUD.sum()) == (58_264, 385)
    past.to_parquet(tmp_path / "past.parquet", index=False)
    tested.to_parquet(tmp_path / "test.parquet", index=False)
    (tmp_path / "job.toml").write_text(tomli_w.dumps(JOB))

    with Cluster(tmp_path) as cluster:
        for bank in range(4):
            past[bank == past.CUSTOMER_ID % 4].to_parquet(export := tmp_path / f"{bank}.parquet", index=False)
            cluster.add_site(f"bank-{bank}", export, allow=["signals"], benefit_report=False)
        cluster.start()
        run("server", "train", "coordinator", "job.toml", "--out", "out", cwd=tmp_path)
        (tmp_path / "bank-3" / "signals.fedfraud").unlink()
        run("server", "signals", "coordinator", "job.toml", cwd=tmp_path)
    assert not [*tmp_path.glob("coordinator/**/signals*"), *tmp_path.glob("out/signals*")]

    sources = ["--past", "past.parquet", "--signals", "bank-3/signals.fedfraud"]
    run("evaluate", "bank-3/models/latest.fedfraud", "test.parquet", *sources, "--out", "found", cwd=tmp_path)
    found = json.loads((tmp_path / "found" / "evaluation.json").read_text())
    assert found["metrics"]["average_precision"] > 0.66 and found["card_precision"] > 0.27
