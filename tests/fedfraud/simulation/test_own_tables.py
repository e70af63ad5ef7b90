import numpy as np
import polars as pl
import pytest

import fedfraud
from support import payments, telephone_graph

TABLE = payments(2400)
NORTH, HARBOUR, SUMMIT = TABLE[:300], TABLE[300:1500], TABLE[1500:]


def test_each_site_trains_on_its_own_table_whatever_its_form(tmp_path):
    HARBOUR.iloc[:, ::-1].rename(columns=str.upper).to_csv(tmp_path / "harbour.csv", index=False)
    tables = {
        "north": NORTH.assign(fraud=0, note=2).sample(frac=1, random_state=0),
        "harbour": tmp_path / "harbour.csv",
        "summit": pl.from_pandas(SUMMIT.assign(note=1)),
    }
    result = fedfraud.simulate(tables, "fraud", ignore=["note"], test=payments(500, 1), compare=True, trees=8)
    assert sorted(result.model.model.members) == sorted(tables)
    assert {name: bool(metrics) for name, metrics in result.metrics.comparison.alone.items()} == {
        "north": False,
        "harbour": True,
        "summit": True,
    }

    pooled = TABLE.assign(fraud=TABLE.fraud.where(TABLE.index >= 300, 0))
    dealt = fedfraud.simulate(pooled, "fraud", sites=3, test=payments(500, 1), trees=8)
    np.testing.assert_allclose(result.test_scores, dealt.test_scores)
    assert repr(result).startswith("<Simulation of boost at 3 sites, test average precision 0.")


def test_each_site_may_bring_its_own_graph():
    graphs = {name: telephone_graph(300, seed) for seed, name in enumerate("abc")}
    nodes = {name: table.assign(id=name + table.id) for name, (table, _) in graphs.items()}
    edges = {name: name + links for name, (_, links) in graphs.items()}
    assert fedfraud.simulate(nodes, "label", edges=edges, trees=16).metrics.validation.roc_auc > 0.85
    with pytest.raises(fedfraud.FedfraudError, match="the same sites"):
        fedfraud.simulate(nodes, "label", edges=edges["a"])


@pytest.mark.parametrize(
    ("tables", "settings", "problem"),
    [
        ({}, {}, "1 to 500 sites"),
        ({"a b": NORTH}, {}, "cannot name a site"),
        ({"a": NORTH, "b": SUMMIT.drop(columns="risk")}, {}, "b: lacks column 'risk'"),
        ({"a": NORTH, "b": SUMMIT.assign(risk="high")}, {}, "the table of b"),
        ({"a": NORTH, "b": SUMMIT[:0]}, {}, "b: has no labelled rows"),
        ({"a": NORTH}, {"sites": 3}, "nothing to deal out"),
    ],
)
def test_mistakes_name_the_site(tables, settings, problem):
    with pytest.raises(fedfraud.FedfraudError, match=problem):
        fedfraud.simulate(tables, "fraud", **settings)
