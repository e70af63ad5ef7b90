import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import fedfraud
from fedfraud.scoring.onnx_export import to_onnx
from support import QUICK, payments, run


def assert_agrees(exported, detector, table):
    onnx.checker.check_model(exported)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    readers = {
        "tensor(float)": lambda column: column.to_numpy(np.float32),
        "tensor(double)": lambda column: (column - pd.Timestamp(0)).dt.total_seconds().to_numpy(),
        "tensor(string)": lambda column: np.array([text.lower() for text in column.fillna("")], object),
    }
    scores, alerts = session.run(
        None, {given.name: readers[given.type](table[given.name]) for given in session.get_inputs()}
    )
    expected = detector.score(table)
    np.testing.assert_allclose(scores, expected.score, rtol=2e-4)
    assert (alerts == expected.alert).all()


def awkward(table):
    table.loc[::7, "channel"], table.loc[::11, "channel"] = "never seen", None
    table.loc[::5, "risk"], table.loc[::13, "time"], table.loc[::17, "amount"] = np.nan, pd.NaT, 1e25
    return table


@pytest.mark.parametrize("model", QUICK)
def test_onnxruntime_scores_as_we_do_with_gaps_and_unseen_categories(model):
    table = payments(4000)
    table.loc[(table.time.dt.hour < 3) | (table.noise.isna() & (table.time.dt.day_of_week > 4)), "fraud"] = 1
    detector = fedfraud.simulate(table, "fraud", sites=3, model=model, **QUICK[model]).model
    assert_agrees(to_onnx(detector.model), detector, awkward(payments(1500, 1)))


def test_a_wide_cnn_and_a_forest_of_bare_leaves():
    table = payments(2000).assign(shop=[f"shop {n % 60}" for n in range(2000)])
    for job in ({"model": "cnn", "rounds": 2}, {"model": "forest", "trees": 3, "min_leaf": 5000}):
        detector = fedfraud.simulate(table, "fraud", sites=1, **job).model
        assert_agrees(to_onnx(detector.model), detector, awkward(table[:200].copy()))


def test_the_command(tmp_path):
    detector = fedfraud.simulate(payments(), "fraud", trees=8, out=tmp_path).model
    run("export", tmp_path / "model.fedfraud", "--format", "onnx")
    assert_agrees(onnx.load(tmp_path / "model.onnx"), detector, payments(100, 1))


def test_lower_case_is_all_that_a_caller_must_do_to_a_category():
    shops = [
        "GIFT CARDS     LONDON",
        "Große Spielhalle",
        "Fuß",
        "ΟΔΟΣ\N{NO-BREAK SPACE}1",
        " a\tb ",
        "?",
        "0742",
    ]
    table = payments(4000).assign(shop=np.resize(shops, 4000), limit=np.resize([-999, 5, 7, 9, np.inf], 4000))
    table.loc[table.shop.isin(shops[:6:2]) & (table.limit > 6), "fraud"] = 1
    for model in ("boost", "logistic"):
        detector = fedfraud.simulate(table, "fraud", sites=1, model=model, gaps="-999", **QUICK[model]).model
        (shop,) = (feature for feature in detector.model.encoder.features if feature.column == "shop")
        assert len(shop.buckets) == len(shops)
        for rows in (
            table[:70].replace({"?": "N/A"}),
            table[:3].assign(shop=""),
            table[:4].assign(shop=["742.0", "0000742", "0", "07x"]),
        ):
            assert_agrees(to_onnx(detector.model), detector, rows)


def test_the_random_splits_and_linear_start_of_a_private_model():
    detector = fedfraud.simulate(payments(4000), "fraud", sites=3, epsilon=8, trees=20).model
    assert_agrees(to_onnx(detector.model), detector, awkward(payments(1500, 1)))


def test_a_full_stop_after_a_word_changes_no_score():
    detector, rows = fedfraud.simulate(payments(), "fraud", sites=1, model="logistic").model, payments(40, 1)
    stopped = rows.assign(channel=rows.channel + ".")
    assert detector.score(stopped).equals(detector.score(rows))
    assert not detector.score(rows.assign(channel=rows.channel + "!")).equals(detector.score(rows))
    assert_agrees(to_onnx(detector.model), detector, stopped)
