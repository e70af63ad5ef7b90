"""`features` and `calls`."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedfraud.features.calls import Layout, convert_calls
from fedfraud.features.history import write_history
from fedfraud.generators.call_records import call_records
from fedfraud_client.data.pii_screening import screen
from fedfraud_client.data.source import open_table
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.history import FEATURES
from support import run


def spending(seed, rows=120):
    random = np.random.default_rng(seed)
    when = pd.Timestamp("2026-01-01") + pd.to_timedelta(random.integers(600, size=rows) * 1800, "s")
    return pd.DataFrame(
        {
            'the "card"': random.choice(["007", "7", "8"], rows),
            "when": when,
            "sum": random.integers(1, 9000, rows) / 100,
        }
    )


def history(table, folder):
    write_history(open_table(table), 'the "card"', "when", "sum", folder / "out.parquet")
    return pd.read_parquet(folder / "out.parquet")


@settings(max_examples=8)
@given(st.integers(0, 1000))
def test_history_equals_a_plain_loop_and_no_later_row_changes_it(tmp_path_factory, seed):
    table, folder = spending(seed), tmp_path_factory.mktemp("history")
    found = history(table, folder)
    for place, (card, when, amount) in enumerate(table.itertuples(index=False)):
        earlier = table[(table['the "card"'] == card) & (table.when < when)]
        spans = [earlier["sum"][earlier.when >= when - pd.Timedelta(hours=hours)] for hours in (1, 24, 168)]
        expected = [
            *(x for span in spans for x in (len(span), span.sum())),
            (when - earlier.when.max()).total_seconds(),
            amount / earlier["sum"].mean(),
        ]
        np.testing.assert_allclose(found.loc[place, list(FEATURES)[:8]].to_numpy(float), expected)
    past = table.when < table.when.median()
    assert history(table[past].reset_index(drop=True), folder).equals(found[past].reset_index(drop=True))


def test_the_features_command_keeps_rows_without_a_card_or_a_time(tmp_path):
    (tmp_path / "in.csv").write_text(
        "Card;Time;Amount\n01;25.01.2026 10:00;1,50\n;25.01.2026 10:10;2\n01;;3\n01;25.01.2026 10:30;4,50\n"
    )
    run(
        "features",
        "in.csv",
        "--entity",
        "card",
        "--time",
        "time",
        "--amount",
        "amount",
        "--out",
        "out.csv",
        cwd=tmp_path,
    )
    found = pd.read_csv(tmp_path / "out.csv", dtype={"Card": str})
    assert found.Card[0] == "01"
    np.testing.assert_equal(
        found[["payments_last_hour", "amount_over_usual"]].to_numpy(),
        [[0, np.nan], [np.nan] * 2, [np.nan] * 2, [1, 3]],
    )


RECORDS = """phone_no_m,opposite_no_m,calltype_id,start_datetime,call_dur,city_name,county_name,imei_m
+4401,0044,1,2026-01-03 02:00:00,10,north,,a
+4401,0044,2,2026-01-05 10:00:00,30,,,b
+4401,44,1,2026-01-05 19:00:00,50,south,,b
+4401,44,3,2026-01-05 20:00:00,70,south,,b
0044,+4401,2,2026-01-03 02:00:00,10,,,c
,44,1,2026-01-03 02:00:00,10,,,c
"""


def test_calls_in_the_sichuan_layout(tmp_path):
    (tmp_path / "calls.csv").write_text(RECORDS)
    (tmp_path / "people.csv").write_text("phone_no_m,label,plan\n+4401,1,prepaid\n0099,0,contract\n")
    printed = run("calls", "calls.csv", "--subscribers", "people.csv", "--out", "graph", cwd=tmp_path)
    assert "3 edges, 1 of them to outside numbers" in printed and "Left out 1 records" in printed
    nodes = pd.read_parquet(tmp_path / "graph" / "nodes.parquet").set_index("id")
    assert list(nodes.index) == ["+4401", "0044", "0099"]
    expected = {
        "label": 1,
        "plan": "prepaid",
        "calls": 4,
        "calls_out": 2,
        "calls_in": 1,
        "calls_other": 1,
        "contacts": 2,
        "reciprocity": 0.5,
        "duration_mean": 40,
        "duration_out_mean": 30,
        "night_share": 0.25,
        "weekend_share": 0.25,
        "active_days": 2,
        "devices": 2,
        "places": 2,
    }
    assert nodes.loc["+4401", list(expected)].to_dict() == expected
    assert np.isnan(nodes.label["0044"]) and nodes.calls["0099"] == 0
    edges = pd.read_parquet(tmp_path / "graph" / "edges.parquet")
    assert edges.to_numpy().tolist() == [["+4401", "0044", 2], ["+4401", "44", 2], ["0044", "+4401", 1]]


def test_without_a_direction_each_call_counts_for_both_subscribers(tmp_path):
    records = pd.DataFrame(
        {"a": ["1", "1", "2"], "b": ["2", "9", "1"], "at": pd.to_datetime(["2026-01-01"] * 3)}
    )
    convert_calls(
        open_table(records), None, Layout({"subscriber": "a", "other": "b", "start": "at"}), tmp_path
    )
    nodes = pd.read_parquet(tmp_path / "nodes.parquet")
    assert nodes[["id", "calls_out", "calls_in", "reciprocity"]].to_numpy().tolist() == [
        ["1", 2, 1, 0.5],
        ["2", 1, 1, 1],
    ]
    with pytest.raises(FedfraudError, match="--subscriber"):
        convert_calls(open_table(records), None, Layout({}), tmp_path)


def test_no_feature_is_mistaken_for_a_personal_detail(tmp_path):
    records, people = call_records(400, 9000, 0)
    convert_calls(open_table(records), open_table(people), Layout({}), tmp_path)
    assert [
        verdict.name for verdict in screen(open_table(tmp_path / "nodes.parquet")) if verdict.withheld_as
    ] == ["id"]
