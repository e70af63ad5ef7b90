"""`features` on awkward exports."""

import numpy as np
import pandas as pd
import pytest

from fedfraud.features.history import write_history
from fedfraud_client.data.source import open_table
from fedfraud_common.errors import FedfraudError


def history(folder, table, **options):
    if isinstance(table, str):
        (folder / "in.csv").write_text("card,time,amount\n" + table)
        table = folder / "in.csv"
    write_history(open_table(table), "card", "time", "amount", folder / "out.parquet", **options)
    return pd.read_parquet(folder / "out.parquet")


def test_a_column_called_rowid_is_like_any_other(tmp_path):
    table = pd.DataFrame({"rowid": [7, 7, 0], "card": "a", "time": [10, 20, 30], "amount": 1.5})
    found = history(tmp_path, table)
    assert (found.rowid.tolist(), found.spent_last_hour.tolist()) == ([7, 7, 0], [0, 1.5, 3])


@pytest.mark.parametrize("memory", ["4GB", "1MB"])
def test_one_card_with_very_many_payments_has_exact_sums(tmp_path, memory):
    rows = np.arange(300_000)
    table = pd.DataFrame({"card": "a", "time": 10**9 + rows, "amount": 99_999.99})
    found = history(tmp_path, table[::-1], memory=memory)[::-1]
    np.testing.assert_array_equal(found.payments_last_day, np.minimum(rows, 86400))
    np.testing.assert_array_equal(found.spent_last_week, rows * 9_999_999 / 100)


def test_no_spelling_of_a_gap_is_a_card(tmp_path):
    cards = ["", "", "NULL", "NULL", "n/a", "n/a", r"\N", r"\N", "K1", "K1"]
    found = history(tmp_path, "".join(f"{card},2026-03-02 10:0{n}:00,1\n" for n, card in enumerate(cards)))
    np.testing.assert_array_equal(found.payments_last_hour, [np.nan] * 8 + [0, 1])


def test_cards_that_a_spreadsheet_has_rounded_are_refused(tmp_path):
    with pytest.raises(FedfraudError, match=r"column 'card'.*rounded"):
        history(tmp_path, "4.00012E+15,2026-03-02 10:00:00,10\n" * 2)


@pytest.mark.parametrize(
    "times",
    [
        ("2026-10-25T02:50:00+02:00", "2026-10-25T02:10:00+01:00"),
        ("2026-06-01T15:00:00+02:00", "2026-06-01T09:20:00-04:00"),
        ("1774997400000", "1774998600000"),
        ("20260331235000", "20260401001000"),
    ],
)
def test_windows_follow_the_instant_however_it_is_written(tmp_path, times):
    found = history(tmp_path, "".join(f"A,{time},10\n" for time in times))
    np.testing.assert_array_equal(found.seconds_since_last, [np.nan, 1200])
