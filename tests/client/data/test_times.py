"""Instants and local clocks, in tables and in single JSON values."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fedfraud.scoring.serving import json_values
from fedfraud_client.data.guessing import settle
from fedfraud_client.data.source import Reading, open_table
from fedfraud_common.errors import SiteError
from fedfraud_common.features.columns import Kind, instant_of

INSTANTS = np.r_[1792886400 + np.arange(0, 9000, 1500), 1767225600 + np.arange(40) * 777_777].astype(np.int64)
UTC = pd.to_datetime(INSTANTS, unit="s", utc=True)
PARIS = UTC.tz_convert("Europe/Paris")
CLOCKS = (PARIS.tz_localize(None) - pd.Timestamp(0)).total_seconds().to_numpy()


def read(cells, **reading):
    table = open_table(pa.table({"t": cells}), Reading(**reading))
    return list(table.read({instant_of("t"): Kind.INSTANT, "t": Kind.TIME}).values())


SPELLINGS = {
    "offsets": [moment.isoformat() for moment in PARIS],
    "another zone's offsets": list(UTC.tz_convert("Asia/Kolkata").strftime("%d %b %Y %H:%M:%S %z")),
    "Z": list(UTC.strftime("%Y-%m-%dT%H:%M:%S.000Z")),
    "typed": pa.array(UTC),
    "typed, with a zone": pa.array(PARIS),
    "seconds": INSTANTS.tolist(),
    "milliseconds": (INSTANTS * 1000).astype(str).tolist(),
    "microseconds": (INSTANTS * 1e6).tolist(),
    "nanoseconds": (INSTANTS * 10**9).tolist(),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_an_instant_is_one_however_it_comes(name):
    cells = SPELLINGS[name]
    np.testing.assert_allclose(read(cells, zone="Europe/Paris"), [INSTANTS, CLOCKS], rtol=0, atol=1e-5)
    for query in ("FROM data", "SELECT t FROM data WHERE t IS NOT NULL"):
        np.testing.assert_allclose(
            read(cells, zone="Europe/Paris", query=query), [INSTANTS, CLOCKS], atol=1e-5, rtol=0
        )
    if isinstance(cells, list):
        moments = [json_values.moment_of(cell, Reading(zone="Europe/Paris")) for cell in cells]
        np.testing.assert_allclose(np.transpose(moments), [INSTANTS, CLOCKS], rtol=0, atol=1e-5)


def test_a_clock_time_is_in_the_zone_even_when_the_clocks_change():
    cells = ["2026-03-29 01:59:59", "2026-03-29 02:30:00", "2026-10-25 02:30:00", "20261025033000"]
    expected = ["2026-03-29 00:59:59", "2026-03-29 01:30", "2026-10-25 00:30", "2026-10-25 02:30"]
    for cell, instant in zip(cells, expected, strict=True):
        found = (
            read([cell], zone="Europe/Paris")[0][0],
            json_values.moment_of(cell, Reading(zone="Europe/Paris"))[0],
        )
        assert found == (pd.Timestamp(instant).timestamp(),) * 2


@pytest.mark.parametrize(
    ("cells", "zone", "unit"),
    [
        (SPELLINGS["offsets"], "Europe/Paris", None),
        (SPELLINGS["typed, with a zone"], "Europe/Paris", None),
        (SPELLINGS["another zone's offsets"], "Asia/Kolkata", None),
        (SPELLINGS["Z"], "UTC", None),
        (SPELLINGS["milliseconds"], "UTC", "unix milliseconds"),
        (["2026-06-01T15:00:00+02:00", "2026-06-01T09:20:00-04:00"], None, None),
        ([20260331225000, 20260331231000], None, "yyyymmdd"),
    ],
)
def test_the_zone_and_the_unit_are_guessed_from_the_times(cells, zone, unit):
    contract, _ = settle(open_table(pa.table({"t": cells})), ["t"], time="t")
    assert (contract.kinds, contract.zone, contract.time_unit) == ({"t": "time"}, zone, unit)


def test_without_a_zone_the_clock_is_as_written_and_offsets_still_order():
    instants, clocks = read(["2026-06-01T15:00:00+02:00", "2026-06-01T09:20:00-04:00"])
    assert (np.diff(instants), (clocks // 3600 % 24).tolist()) == (1200, [15, 9])


def test_numbers_that_show_no_unit_need_one():
    with pytest.raises(SiteError, match="declare `time_unit`"):
        read([46112.5, 46113.25])
    with pytest.raises(SiteError, match="declare `time_unit`"):
        settle(open_table(pa.table({"booked_on": ["46112,5", "46113"]})))
    assert read([46112.5], time_unit="excel days")[1] == pd.Timestamp("2026-03-31 12:00").timestamp()
    assert read([1, 25], time_unit="hours")[0].tolist() == [3600, 90000]
    table = open_table(pa.table({"t": [0, 406]}))
    assert table.read({"t": Kind.INSTANT})["t"].tolist() == [0, 406] and "seconds" in table.warnings[0]


def test_two_digit_years_come_first_or_last_as_the_days_run():
    days = [pd.Timestamp("2026-03-14").timestamp() + 86400 * step for step in range(3)]
    assert read(["26/03/14", "26/03/15", "26/03/16"])[0].tolist() == days
    assert read(["14/03/26", "15/03/26", "16/03/26"])[0].tolist() == days
    with pytest.raises(SiteError, match="dmy, mdy or ymd"):
        read(["26/03/14"])
    assert read(["26/03/14"], date_order="ymd")[0] == days[0]
    assert read(["03/14/2026"], date_order="dmy")[0] == days[0]
