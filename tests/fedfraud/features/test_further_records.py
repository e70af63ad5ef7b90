"""`calls` with SMS and other records."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from fedfraud.cli import app
from fedfraud.features.calls import Layout, convert_calls
from fedfraud.generators.call_records import call_records
from fedfraud_client.data.source import open_table
from fedfraud_common.errors import FedfraudError

CALLS = call_records(60, 900, 0)[0].to_pandas()


def nodes(folder, further, **columns):
    tables = {prefix: open_table(table) for prefix, table in further.items()}
    convert_calls(open_table(CALLS), None, Layout({}, further=columns), folder, further=tables)
    return pd.read_parquet(folder / "nodes.parquet").set_index("id")


def test_messages_get_the_features_of_calls_under_their_prefix_and_change_nothing_else(tmp_path):
    alone = nodes(tmp_path / "alone", {})
    messages = CALLS.iloc[:, :4].rename(columns={"start_datetime": "request_datetime"})
    both = nodes(tmp_path / "both", {"sms": messages})
    pd.testing.assert_frame_equal(both[alone.columns], alone)
    added = both.columns.drop(alone.columns)
    assert {"sms_records_out", "sms_night_share", "sms_reciprocity"} <= set(added)
    for name in added:
        assert np.allclose(both[name], alone[name[4:].replace("record", "call")], equal_nan=True)
    assert pd.read_parquet(tmp_path / "both/edges.parquet").equals(
        pd.read_parquet(tmp_path / "alone/edges.parquet")
    )


def test_any_other_file_is_summed_up_by_its_columns_kinds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = CALLS.phone_no_m.unique()[:2]
    CALLS.to_csv("calls.csv", index=False)
    rows = {"msisdn": [first, first, first, "+0077"], 'App "x"': list("abaa"), "flow": [1, 2, 6, 5]}
    pd.DataFrame(rows).to_csv("app.csv", index=False)
    command = "calls calls.csv --also app=app.csv --column app.subscriber=msisdn --out graph"
    CliRunner().invoke(app, command, catch_exceptions=False)
    found = pd.read_parquet("graph/nodes.parquet").set_index("id")
    assert found.filter(like="app_").loc[first].to_dict() == {
        "app_records": 3,
        'app_app_"x"_distinct': 2,
        "app_flow_total": 9,
        "app_flow_mean": 3,
        "app_flow_max": 6,
    }
    assert (found.app_records[second], found.calls["+0077"]) == (0, 0)


@pytest.mark.parametrize(
    ("further", "columns", "problem"),
    [
        ({"sms": CALLS.drop(columns="phone_no_m")}, {}, "--column sms.subscriber"),
        ({"sms": CALLS.assign(phone_no_m="12")}, {}, "written alike"),
        ({"sms": CALLS}, {"mms.start": "at"}, "not PREFIX.ROLE"),
        ({"a; b": CALLS}, {}, "short word"),
        ({"sms": CALLS, "SMS": CALLS}, {}, "already has the name"),
    ],
)
def test_a_mistake_is_named(tmp_path, further, columns, problem):
    with pytest.raises(FedfraudError, match=problem):
        nodes(tmp_path, further, **columns)
