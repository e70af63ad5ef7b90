"""A feature's values against numpy's arcsinh and the calendar."""

from datetime import UTC, datetime

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedfraud_common.features.schema import MAX_SCALED, Feature, Input


@given(st.lists(st.floats(width=32), min_size=1), st.floats(-1e6, 1e6), st.floats(1e-30, 1e30))
def test_a_scaled_number_is_its_arcsinh_wherever_it_stands(numbers, center, scale):
    feature, values = Feature(column="x", view="number", center=center, scale=scale), np.float32(numbers)
    expected = np.nan_to_num(np.arcsinh((np.array(numbers) - center) / scale).clip(-MAX_SCALED, MAX_SCALED))
    scaled = feature.scaled(values)
    assert scaled.dtype == np.float32 and np.allclose(scaled, expected, rtol=0, atol=2e-6)
    assert scaled.tolist() == [feature.scaled(value)[0] for value in values[:, None]]


@given(st.integers(-(10**6), 10**6), st.sampled_from([-1, -1e-5, 0, 1e-5, 1800]))
def test_an_hour_and_a_weekday_are_the_calendars_on_both_sides_of_each_hour(hours, seconds):
    columns = {"time": np.array([hours * 3600 + seconds, np.nan])}
    moment = datetime.fromtimestamp(columns["time"][0], UTC)
    for view, expected in (("hour", moment.hour), ("weekday", moment.weekday())):
        np.testing.assert_array_equal(Input(column="time", view=view).read(columns), [expected, np.nan])
