"""The size of reasons, reasons on a graph, and ranking."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from typer.testing import CliRunner

import fedfraud
from fedfraud.cli import app
from support import payments, telephone_graph


@pytest.fixture(scope="module")
def detector():
    return fedfraud.simulate(payments(6000), "fraud", sites=3, trees=30).model


def test_an_effect_is_the_fall_in_the_scores_log_odds_when_the_column_is_typical(detector):
    table = payments(400, 1)
    found = detector.score(table, reasons=3)
    (median,) = (feature.center for feature in detector.model.encoder.features if feature.name == "risk")
    fall = logit(found.score) - logit(detector.score(table.assign(risk=median)).score)
    by_risk = found.reason_1 == "risk"
    assert by_risk.sum() > 50 and np.allclose(found.effect_1[by_risk], fall[by_risk], atol=1e-4)
    assert not (found.effect_2 > found.effect_1).any() and found.effect_3.isna().equals(found.reason_3.isna())


def test_graph_boost_names_the_neighbours_in_their_own_units():
    nodes, edges = telephone_graph(2000)
    nodes = nodes.groupby("label").head(nodes.label.sum())  # Or the degree would give the class away.
    edges = edges[edges.source.isin(nodes.id) & edges.target.isin(nodes.id)]
    detector = fedfraud.simulate(nodes, "label", edges=edges, sites=1, trees=30).model
    found = detector.score(nodes, edges=edges, reasons=2)
    assert found.score.equals(detector.score(nodes, edges=edges).score)
    assert found.reason_1[found.alert == 1].str.startswith("hint_1 (neighbours'").mean() > 0.8

    both = pd.concat(
        [edges, edges.rename(columns={"source": "target", "target": "source"})]
    ).drop_duplicates()
    both = both[both.source != both.target]
    damped = np.arcsinh(both.target.map(nodes.set_index("id").hint_1)).groupby(both.source).mean()
    for rank in (1, 2):
        by_mean = found[found[f"reason_{rank}"] == "hint_1 (neighbours' mean)"]
        assert np.allclose(by_mean[f"value_{rank}"].astype(float), np.sinh(damped[by_mean.id]), atol=2e-3)
    assert found[["reason_1", "reason_2"]].eq("hint_1 (neighbours' mean)").sum().sum() > 20


@pytest.mark.parametrize("rows", [0, 500])
def test_sorted_scores_still_say_whose_they_are(detector, tmp_path, monkeypatch, rows):
    monkeypatch.chdir(tmp_path)
    detector.save("model")
    payments(500, 2)[:rows].to_csv("data.csv", index=False)
    for name, flag in (("plain", ""), ("ranked", "--sort")):
        CliRunner().invoke(
            app, f"score model data.csv --out {name}.csv --reasons 1 {flag}", catch_exceptions=False
        )
    plain, ranked = pd.read_csv("plain.csv"), pd.read_csv("ranked.csv")
    expected = plain.sort_values("score", ascending=False, kind="stable")
    assert ranked.row.tolist() == (expected.index + 1).tolist()
    assert ranked.drop(columns="row").equals(expected.reset_index(drop=True))
