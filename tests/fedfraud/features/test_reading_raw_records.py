"""`features` and `calls` read by the same rules as training."""

import uuid

import pandas as pd
import polars as pl
import pyarrow as pa

from fedfraud.features.calls import Layout, convert_calls
from fedfraud.features.history import write_history
from fedfraud_client.data.source import Reading, open_table


def test_features_takes_any_arrow_type_and_a_column_called_rowid(tmp_path):
    cards = pa.array([uuid.UUID(int=n).bytes for n in (1, 1, 2)], pa.uuid())
    zoned = pd.to_datetime(["2026-03-02 10:00", "2026-03-02 10:20", "2026-03-02 11:00"]).tz_localize(
        "Asia/Tokyo"
    )
    shops = pl.Series(["=a", "b", "b"], dtype=pl.Categorical).to_arrow()
    table = pa.table({"card": cards, "time": zoned, "amount": [1, 2, 3], "shop": shops, "rowid": [0, 0, 0]})
    write_history(open_table(table), "card", "time", "amount", out := tmp_path / "out.csv")
    written = pd.read_csv(out)
    assert written.seconds_since_last.fillna(-1).tolist() == [-1, 1200, -1]
    assert (written.card[0], written.time[0]) == (str(uuid.UUID(int=1)), "2026-03-02 10:00:00+0900")


def test_calls_reads_unix_times_durations_and_gaps(tmp_path):
    records = {
        "phone_no_m": ["044", "044", "NULL"],
        "opposite_no_m": ["44", "n/a", "44"],
        "start_datetime": [1772413200000, 1772416800000, 1772413200000],  # 10:00 and 11:00 in Tokyo.
        "call_dur": ["0:01:00", "00:00:30", "0:00:01"],
    }
    done = convert_calls(
        open_table(pa.table(records), Reading(zone="Asia/Tokyo")), None, Layout({}), tmp_path
    )
    (node,) = pd.read_parquet(tmp_path / "nodes.parquet").itertuples()
    assert (node.id, node.contacts, node.duration_total, node.office_hours_share) == ("044", 1, 90, 1)
    assert done.unowned_records == 1
