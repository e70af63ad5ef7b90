"""Whatever the bytes, a reader gives values or a refusal. FEDFRAUD_FUZZ sets how many cases are tried."""

import os
from contextlib import suppress
from datetime import datetime

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from fedfraud.scoring.serving import json_values
from fedfraud_client.data.batches import CellError
from fedfraud_client.data.guessing import settle
from fedfraud_client.data.key_hashes import hash_texts
from fedfraud_client.data.source import Reading, open_table
from fedfraud_common.errors import SiteError
from fedfraud_common.features.columns import Kind

CASES = int(os.environ.get("FEDFRAUD_FUZZ", 0))
fuzz = settings(max_examples=CASES or 40, derandomize=not CASES, deadline=None, database=None)


def joined(pieces, most):
    return st.lists(st.sampled_from(pieces.split("|")), max_size=most).map("".join)


NUMBERS = joined(
    "0|1|25|007|123|1772411177|20260331|9999999999999999999|.|,|-|+|e|E| |'|(|)|$|:|inf|y|٣|\xa0|NA", 6
)
DATES = st.tuples(
    *[joined("1|02|13|31|26|2026|0000|9999|123|Mar|sept|٣", 1), joined("-|/|.| |, ", 1)] * 2,
    joined("1|02|31|26|2026|0001|9999", 1),
    joined(" |T|00:00|23:59|24:00|2:30|99:99|:60|:07|.5|,123456789| PM|am|Z|+01|-0530|+99:99| UTC", 5),
).map("".join)
CELLS = NUMBERS | DATES | st.text(max_size=5)
READINGS = st.builds(
    Reading,
    zone=st.sampled_from([None, "UTC", "America/New_York"]),
    time_unit=st.sampled_from([None, "unix seconds", "yyyymmdd", "excel days", "hours"]),
    decimal=st.sampled_from([None, ".", ","]),
    date_order=st.sampled_from([None, "dmy", "mdy", "ymd"]),
)
KINDS = (Kind.NUMBER, Kind.TIME, Kind.INSTANT, Kind.CATEGORY, Kind.IDENTITY, Kind.LABEL)


@fuzz
@given(joined(',|;|\t|"|""|\n|\n|\r\n|\r|a|b|1|2.5|Total|\'=| |\ufeff|\0|\x1a|é|2026-01-01|x,y\n|1,2\n', 30))
def test_any_layout_is_read_or_refused(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "fuzzed.csv").write_bytes(text.encode())
    with suppress(SiteError):
        table = open_table(path)
        contract, verdicts = settle(table)
        columns = table.under(contract).read({verdict.name: verdict.kind for verdict in verdicts})
        assert len(set(map(len, columns.values()))) == 1


@fuzz
@given(st.lists(CELLS, min_size=1, max_size=3), st.sampled_from(["x", "time", "amount", "mcc"]), READINGS)
def test_any_cells_are_read_or_refused(cells, name, reading):
    table = open_table(pa.table({name: cells}), reading)
    with suppress(SiteError):
        settle(table, [name], time=name)
    for kind in KINDS:
        with suppress(SiteError):
            (values,) = table.read({name: kind}).values()
            assert len(values) == len(cells) and not np.isinf(values).any()


@fuzz
@given(CELLS | st.datetimes(datetime(1900, 1, 1), datetime(2037, 1, 1)).map(datetime.isoformat), READINGS)
def test_a_json_value_means_what_a_files_cell_does(cell, reading):
    reading = reading.model_copy(update={"kinds": {"x": "time"}})
    table = open_table(pa.table({"x": [cell]}), reading)
    readers = {
        Kind.NUMBER: lambda: np.float32(json_values.number_of(cell, "x", reading)),
        Kind.INSTANT: lambda: json_values.moment_of(cell, reading).instant,
        Kind.TIME: lambda: json_values.moment_of(cell, reading).clock,
        Kind.IDENTITY: lambda: hash_texts([json_values.key_of(cell, reading)])[0],
        Kind.CATEGORY: lambda: json_values.bucket_of(cell, "x", reading),
    }
    for kind, from_json in readers.items():
        found = [None, None]
        with suppress(SiteError):
            found[0] = f"{table.read({'x': kind})['x'].item():.4f}"
        with suppress(CellError):
            found[1] = f"{from_json():.4f}"
        assert found[0] == found[1], kind


@fuzz
@given(
    st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=4),
    st.sampled_from([",.", ".,", " ,", "'.", "\N{NARROW NO-BREAK SPACE},"]),
    st.sampled_from(["{}", "${}", "{} €", " {} "]),
)
def test_an_amount_survives_any_spelling_that_we_read(cents, marks, form):
    cells = [form.format(f"{each / 100:,.2f}".translate(str.maketrans(",.", marks))) for each in cents]
    (batch,) = open_table(pa.table({"x": cells})).batches(["x"])
    assert batch.exactly("x", Kind.NUMBER).tolist() == [each / 100 for each in cents]
