"""Columns of many meaningless values must not pass for evidence."""

import numpy as np
import pytest

import fedfraud
from support import payments


def with_useless_columns(table, seed):
    random = np.random.default_rng(seed)
    names = ("merchant", "city", "job")
    return table.assign(
        **{name: np.char.add("v", random.integers(250, size=len(table)).astype(str)) for name in names}
    )


@pytest.mark.parametrize(
    "job",
    [
        {"model": "forest-merge", "trees": 20, "rounds": 1},
        {"model": "tree-merge"},
        {"model": "cnn", "rounds": 15},
    ],
)
def test_three_useless_columns_of_250_values_cost_little(job):
    table, test = payments(12_000).drop(columns="time"), payments(12_000, 1)
    table = table.drop(table.index[table.fraud == 1][300:])
    plain, cluttered = (
        fedfraud.simulate(rows, "fraud", sites=3, test=with_useless_columns(test, 1), **job).metrics.test
        for rows in (table, with_useless_columns(table, 0))
    )
    assert cluttered.average_precision > plain.average_precision - 0.08
