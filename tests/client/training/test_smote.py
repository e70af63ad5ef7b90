import logging

import numpy as np
import pytest

from fedfraud_client.training.rows import Material, Rows
from fedfraud_client.training.smote import synthetic_frauds
from fedfraud_client.training.trainers.averaging import performance_weight
from fedfraud_common.features.schema import Feature, Schema
from fedfraud_common.metrics.curves import Curve

FEATURES = (
    Feature(column="x", view="number", edges=(0.0,)),
    Feature(column="constant", view="number", center=7),
    Feature(column="c", view="category", buckets=tuple(range(9))),
)


def material(frauds, columns=slice(None)):
    random = np.random.default_rng(0)
    values = [
        np.where(np.arange(1000) % 3 == 2, np.nan, random.normal(size=1000)),
        np.full(1000, 7),
        np.where(np.arange(1000) % 2, 1, 9),
    ]
    rows = Rows(
        [v.astype(np.float32) for v in values][columns],
        (np.arange(1000) < frauds).astype(np.int8),
        np.arange(1000, dtype=np.uint64),
    )
    return Material(
        "a",
        3,
        Schema(features=FEATURES[columns]),
        rows,
        rows,
        None,
        0,
        None,
        3000,
        50,
        logging.getLogger("test"),
    )


def test_numbers_are_interpolated_and_categories_and_gaps_are_not():
    real = material(20)
    made = synthetic_frauds(real, 0.5)
    x, constant, codes = made.values
    assert len(made) == 490 - 20
    assert (
        np.nanmin(real.training.values[0][:20]) - 1e-5
        <= np.nanmin(x)
        < np.nanmax(x)
        <= np.nanmax(real.training.values[0][:20]) + 1e-5
    )
    assert len(np.unique(x)) > 100
    assert 0.15 < np.isnan(x).mean() < 0.5
    assert (set(constant), set(codes)) == ({7}, {1, 9})


def test_only_text_columns_work():
    assert set(synthetic_frauds(material(20, slice(2, 3)), 0.1).values[0]) == {1, 9}


@pytest.mark.parametrize(
    ("frauds", "made", "logged"),
    [(0, 0, "skipped"), (1, 0, "skipped"), (3, 6, "shrinks to 2"), (1000, 0, None)],
)
def test_a_site_with_few_frauds_or_only_frauds_takes_part(caplog, frauds, made, logged):
    with caplog.at_level(logging.INFO):
        assert len(synthetic_frauds(material(frauds), 0.01)) == made
    assert logged in caplog.text if logged else not caplog.records


def test_the_performance_weight_is_neutral_without_evidence_and_moves_with_it():
    def alpha(frauds, legitimate, ranked_well):
        labels = np.repeat([0, 1], [legitimate, frauds])
        return performance_weight(Curve.of_scores(labels * (1.0 if ranked_well else -1.0), labels), 0.8)

    assert alpha(0, 50, True) == alpha(50, 0, True) == alpha(0, 0, True) == pytest.approx(0.8)
    assert 0.6 <= alpha(1, 500, False) < 0.8 < alpha(1, 500, True) < 0.86
    assert 0 < alpha(500, 500, False) < 0.05
