"""What a column is guessed to be, and what is refused in place of a quiet category."""

import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fedfraud_client.data.guessing import settle
from fedfraud_client.data.source import Reading, open_table
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.columns import Kind

RANDOM = np.random.default_rng(0)
AMOUNTS = RANDOM.lognormal(6, 2, 200).round(2)
SECONDS = RANDOM.integers(1, 9000, 200)
TIMES = pd.Timestamp("2026-01-01") + pd.to_timedelta(RANDOM.integers(200 * 86400, size=200), "s")


def table_of(name, cells, **reading):
    return open_table(pa.table({name: cells}), Reading(**reading))


def spelt(form, values):
    return [form.format(value) for value in values]


@pytest.mark.parametrize(
    "cells",
    [
        *(
            spelt(form, AMOUNTS)
            for form in (
                "{:.2f} EUR",
                "EUR {:.2f}",
                "USD{:.2f}",
                "R$ {:,.2f}",
                "{:.2f} CR",
                "{:.2f}Dr",
                "{:.1f}%",
                "kr {:.0f}",
                "Rs. {:.2f}",
                "{:.0f} zł",
                "{:.0f}円",
                "₩{:,.0f}",
                "{:.1f} km",
                "{:.1f}k",
                "{:.0f},-",
                "CHF {:.2f}-",
            )
        ),
        [f"{n // 1000},{n % 100:02},{n % 1000:03}.00" for n in SECONDS + 1000],
        [str(n).translate(str.maketrans("0123456789", "٠١٢٣٤٥٦٧٨٩")) for n in SECONDS],
        [f"{n // 60}:{n % 60:02}" for n in SECONDS],
        [f"{n // 60}m {n % 60}s" for n in SECONDS],
        [f"PT{n // 60}M{n % 60}S" for n in SECONDS],
        [str(pd.Timedelta(n, "s")) for n in SECONDS],
        spelt("{} sec", SECONDS),
        [f"{value}" if value < 200 else "missing" for value in AMOUNTS],
    ],
    ids=lambda cells: cells[0],
)
def test_numbers_in_a_spelling_that_we_do_not_read_are_refused(cells):
    with pytest.raises(SiteError, match=r"row \d+, column 'x'.* not a number.*kinds\.x") as caught:
        table = table_of("x", cells)
        contract, (verdict,) = settle(table)
        table.under(contract).read({"x": verdict.kind})
    assert caught.value.code is Code.NOT_A_NUMBER
    assert settle(table_of("x", cells, kinds={"x": "category"}))[1][0].kind is Kind.CATEGORY


@pytest.mark.parametrize(
    "form",
    [
        "%d%b%Y:%H:%M:%S",
        "%d%b%Y",
        "%d-%b-%y %I.%M.%S.000000 %p",
        "%Y-%m-%d %H:%M:%S CET",
        "%Y-%m-%d-%H.%M.%S.000000",
        "%Y-%m-%dT%H:%M:%S+01:00[Europe/Paris]",
        "%a %b %d %H:%M:%S %Y",
        "%d/%b/%Y:%H:%M:%S +0000",
        "%Y%m%dT%H%M%SZ",
        "%Y%m%d %H:%M",
        "%Y年%m月%d日",
        "%d. März %Y",
        "%H:%M %d/%m/%Y",
        "%d.%m.%Y %H:%M Uhr",
        "/Date(%s000)/",
    ],
)
def test_times_in_a_spelling_that_we_do_not_read_are_refused(form):
    cells = [moment.to_pydatetime().strftime(form) for moment in TIMES]
    with pytest.raises(SiteError, match=r"row 1, column 'x'.* not a date or time"):
        settle(table_of("x", cells))


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("x", ["5.2.1", "5.2.14", "4.2.0", "10.11.12"], Kind.CATEGORY),
        ("app_version", ["10.11.12", "11.10.12"], Kind.CATEGORY),
        ("os_version", [11.2, 12.0], Kind.CATEGORY),
        ("x", ["95-60-54", "39-95-73", "20-11-05"], Kind.CATEGORY),
        ("sort_code", ["20-11-05", "20-10-07"], Kind.CATEGORY),
        ("x", ["0742", "5967", "5411"], Kind.CATEGORY),
        ("mcc", [742, 5967], Kind.CATEGORY),
        ("ResponseCode", [5.0, 51.0], Kind.CATEGORY),
        ("x", ["0"] * 20 + ["bad pin", "no funds"], Kind.CATEGORY),
        ("x", ["3 years", "7 years", "new", "more than 7"], Kind.CATEGORY),
        ("x", ["3G", "4G", "5G"], Kind.CATEGORY),
        ("x", ["+01:00", "-05:00"], Kind.CATEGORY),
        ("sex", ["F"], Kind.CATEGORY),
        ("distinct_mcc", [1, 2, 7], Kind.NUMBER),
        ("hour", ["09", "10", "23"], Kind.NUMBER),
        ("amount", ["001250", "000099"], Kind.NUMBER),
        ("x", ["."] * 6 + ["<NA>", "0.5", "1.25"], Kind.NUMBER),
        ("x", ["Y", "n"], Kind.NUMBER),
        ("x", ["00:03:25", "01:00:07"], Kind.NUMBER),
        ("Time", [0.0, 406.0, 172792.0], Kind.NUMBER),
        ("x", ["3/2/26", "3/25/26"], Kind.TIME),
        ("created_at", [1772411177000, 1772414278000], Kind.TIME),
        ("authorised", [1772411177, 1773414278], Kind.TIME),
        ("party", [2025550101, 3125550199], Kind.NUMBER),
        ("booking_date", ["20260331", "20260401"], Kind.TIME),
    ],
)
def test_codes_are_neither_dates_nor_quantities(name, values, kind):
    assert table_of(name, values * 30).kind(name) is kind


def test_a_number_is_the_same_in_any_arrow_type():
    expected = [0, 1, 205, np.nan]
    for cells in (
        pa.array([0, 1, 205, None], pa.uint8()),
        pa.array([*map(decimal.Decimal, expected[:3]), None], pa.decimal128(38, 10)),
        pa.array([0, 1000, 205_000, None], pa.duration("ms")),
        pa.array([0, 1, 205, None], pa.time32("s")),
        pa.array(np.array(expected, np.float16)),
        pa.array(["0:00:00", "00:00:01", "00:03:25", "n/a"], pa.string_view()),
        pa.array([b"0", b"1", b"205", b""]),
        pl.Series(["0", "1", "205", None], dtype=pl.Categorical).to_arrow(),
    ):
        table = table_of("x", cells)
        assert table.kind("x") is Kind.NUMBER
        np.testing.assert_equal(table.read({"x": Kind.NUMBER})["x"], expected)


def test_an_infinite_ratio_is_beyond_every_other_value():
    for cells in ([1.5, np.inf, -np.inf], ["1.5", "Infinity", "-inf"], ["1,5", "INF", "-Inf"]):
        assert table_of("x", cells).read({"x": Kind.NUMBER})["x"].tolist() == pytest.approx(
            [1.5, 1e30, -1e30]
        )


def test_points_that_may_group_thousands_are_asked_about(tmp_path):
    (path := tmp_path / "a.csv").write_text("card;amount\nA;1.250\nA;48.000\n")
    for data in (path, pa.table({"amount": ["950", "1.250", "48.000"]})):
        with pytest.raises(SiteError, match="decimal point or a thousands"):
            open_table(data).read({"amount": Kind.NUMBER})
        assert open_table(data, Reading(decimal=",")).read({"amount": Kind.NUMBER})["amount"][-1] == 48000
    assert table_of("x", ["1.250", "48.000"]).read({"x": Kind.NUMBER})["x"].tolist() == [1.25, 48]


def test_a_declared_gap_is_one_in_every_kind_of_column():
    cells = {"x": [-999, 4], "t": ["Missing", "2026-01-01"], "c": ["MISSING", None], "k": ["missing", "7"]}
    kinds = {"x": Kind.NUMBER, "t": Kind.TIME, "c": Kind.CATEGORY, "k": Kind.IDENTITY}
    x, t, c, k = open_table(pa.table(cells), Reading(gaps=("missing", "-999"))).read(kinds).values()
    assert np.isnan([x[0], t[0]]).all() and x[1] == 4 and c[0] == c[1] and (k[0], k[1] > 0) == (0, True)
