import numpy as np
import pandas as pd
import pytest

import fedfraud
from fedfraud_client.data.source import open_table
from fedfraud_common import attribution
from support import QUICK, payments


@pytest.mark.parametrize("model", ["boost", "forest", "logistic", "cnn"])
def test_the_quick_effects_are_those_of_scoring_each_row_again(model):
    table = payments(2500)
    table.loc[(table.time.dt.hour < 5) & (table.time.dt.day_of_week > 3), "fraud"] = 1
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(2500, 40))).add_prefix("x")
    table = pd.concat([table, wide], axis=1)
    trained = fedfraud.simulate(table, "fraud", sites=1, model=model, **QUICK[model]).model.model
    schema = trained.encoder
    values = np.array(schema.values(open_table(table[:150]).read(schema.kinds)))
    expected = attribution._by_scoring_again(schema, trained.predictor, values)
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(
        attribution.column_effects(schema, trained.predictor, values), expected, atol=1e-5
    )
