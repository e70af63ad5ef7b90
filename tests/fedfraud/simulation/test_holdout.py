"""No split lets a model be measured on what it has learnt by heart."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import train_test_split

import fedfraud
from fedfraud.research.experiment import Run
from fedfraud.research.folds import Fold
from fedfraud.research.runs import carry_out
from support import payments

QUICK = {"sites": 3, "model": "forest", "trees": 8, "depth": 10}


def repeated(times=12):
    """Random labels, on rows that each come `times` times."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(900, 4)), columns=list("abcd"))
    return table.assign(fraud=(random.random(900) < 0.3).astype(int)).loc[np.tile(np.arange(900), times)]


def cards():
    """Random labels that belong to a card, whose columns tell it from the others."""
    table = repeated().rename_axis("card").reset_index()
    return table.assign(amount=np.random.default_rng(1).random(len(table)))


def swept(table, folder, **run):
    table.to_parquet(folder / "table.parquet", index=False)
    run = {"edges": None, "label": "fraud", "test_share": 0.2, "seed": 0} | run
    return carry_out(Run(data=str(folder / "table.parquet"), **run))


@pytest.mark.parametrize(("table", "roles"), [(repeated(), {}), (cards(), {"entity": "card"})])
def test_random_labels_look_random_in_a_comparison_and_a_sweep(tmp_path, table, roles):
    summary = fedfraud.simulate(table, "fraud", compare=True, **QUICK, **roles).metrics
    assert summary.test.roc_auc < 0.62 and summary.comparison.pooled.roc_auc < 0.62
    assert summary.test.rows == pytest.approx(len(table) / 5, rel=0.2)
    assert swept(table, tmp_path, settings=QUICK | roles).test.roc_auc < 0.62


def test_a_test_file_that_shares_cards_is_warned_of():
    table = cards()
    summary = fedfraud.simulate(table[:9000], "fraud", test=table[9000:], entity="card", **QUICK).metrics
    assert summary.test.roc_auc > 0.7
    assert any("100% of the test rows share a card" in warning for warning in summary.warnings)


def test_distinct_rows_are_split_as_the_papers_split_them(tmp_path):
    table, settings = payments(), {"sites": 3, "model": "logistic"}
    train, test = train_test_split(table, test_size=0.2, stratify=table.fraud, random_state=0)
    plain = fedfraud.simulate(train, "fraud", test=test, **settings).metrics
    assert not plain.warnings and not plain.no_skill
    assert plain.intervals.roc_auc[0] < plain.test.roc_auc < plain.intervals.roc_auc[1]
    assert swept(table, tmp_path, settings=settings).test.roc_auc == pytest.approx(plain.test.roc_auc)


def test_with_a_time_the_latest_rows_test_and_an_instant_is_not_parted(tmp_path):
    table = payments().assign(time=lambda table: table.time.dt.floor("10D"))
    latest = table[table.time > table.time.quantile(0.8, interpolation="lower")]
    found = swept(table, tmp_path, settings={"sites": 3, "model": "logistic", "time": "time"}).test
    assert (found.rows, found.frauds) == (len(latest), latest.fraud.sum())
    with pytest.raises(fedfraud.FedfraudError, match="too few times"):
        fedfraud.simulate(table.assign(time=table.time[0]), "fraud", time="time", compare=True)


def test_the_first_fold_of_the_handbook_has_its_published_rows(real_data):
    table = pd.read_parquet(real_data / "handbook" / "payments.parquet")
    times = table.TX_DATETIME.to_numpy("datetime64[s]").astype(float)
    owners = table.CUSTOMER_ID.to_numpy().astype(np.uint64) + 1
    rows = Fold(start=date(2018, 7, 25)).rows(times, table.TX_FRAUD.to_numpy(), owners)
    tested = table.TX_FRAUD[rows.later & ~rows.blocked]
    assert (len(tested), tested.sum()) == (58_264, 385)
