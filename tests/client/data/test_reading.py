"""Exports as people save them give the clean file's columns, or a message that names the cause."""

import gzip
import time

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fedfraud_client.data.pii_screening import screen
from fedfraud_client.data.source import Reading, open_table
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.columns import Kind, Labelling
from support import payments

KINDS = {
    "time": Kind.TIME,
    "amount": Kind.NUMBER,
    "risk": Kind.NUMBER,
    "noise": Kind.NUMBER,
    "channel": Kind.CATEGORY,
    "fraud": Kind.LABEL,
}
CLEAN = payments(300)


def csv(table=CLEAN, **options):
    return table.to_csv(index=False, **options)


def opened(tmp_path, content, name="export.csv", **reading):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return open_table(tmp_path / name, Reading(**reading))


def assert_clean(table):
    assert [table.kind(name) for name in list(KINDS)[:-1]] == list(KINDS.values())[:-1]
    np.testing.assert_equal(table.read(KINDS), open_table(CLEAN).read(KINDS))


def grouped(thousands, decimal):
    marks = str.maketrans({",": thousands, ".": decimal})
    return CLEAN.assign(amount=[f"{amount:,.2f}".translate(marks) for amount in CLEAN.amount])


EXPORTS = {
    "clean": csv(),
    "tabs": csv(sep="\t"),
    "pipes": csv(sep="|"),
    "semicolons and decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "thousands commas": csv(grouped(",", ".")),
    "thousands points": csv(grouped(".", ","), sep=";", decimal=","),
    "currency": csv(CLEAN.assign(amount="$" + CLEAN.amount.astype(str))),
    "BOM and CRLF": "\ufeff" + csv(lineterminator="\r\n"),
    "everything quoted": csv(quoting=1),
    "blank rows": "\n" + csv().replace("\n", "\n\n,,,,,\n  \n", 4) + "\n\n",
    "padded headers": csv(CLEAN.rename(columns=lambda name: f" {name.upper()} ")),
    "padded cells": csv().replace(",", " , "),
    "title": "Card payments, first quarter\n\n" + csv(),
    "padded title": "Card payments,,,,,\nExported 2026-04-01,,,,,\n" + csv(),
    "n/a": csv(na_rep="n/a"),
    "NULL": csv(na_rep="NULL"),
    "reordered": csv(CLEAN[CLEAN.columns[::-1]]),
    "upper-case categories": csv(CLEAN.assign(channel=CLEAN.channel.str.upper())),
    **{
        f"dates as {form}": csv(date_format=form)
        for form in (
            "%d/%m/%Y %H:%M:%S",
            "%m/%d/%y %I:%M:%S %p",
            "%d.%m.%Y %H:%M:%S",
            "%d %b %Y %H:%M:%S",
            "%B %d, %Y %H:%M:%S",
            "%Y/%m/%d %H:%M:%S",
            "%Y-%m-%dT%H:%M:%S.000+05:00",
        )
    },
    **{
        f"labels as {no}/{yes}": csv(CLEAN.assign(fraud=np.where(CLEAN.fraud, yes, no)))
        for no, yes in (("false", "TRUE"), ("No", "Yes"), ("0.0", "1.0"), ("N", "Y"))
    },
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_ordinary_export_reads_as_the_clean_table(tmp_path, name):
    assert_clean(opened(tmp_path, EXPORTS[name]))


def test_every_container_reads_alike(tmp_path):
    assert_clean(opened(tmp_path, gzip.compress(csv().encode()), "export.csv.gz"))
    assert_clean(opened(tmp_path, csv().encode("utf-16"), encoding="utf-16"))
    assert_clean(opened(tmp_path, CLEAN.to_parquet(), "export.parquet"))
    for frame in (
        pl.from_pandas(CLEAN),
        pa.table(CLEAN),
        CLEAN.astype({"channel": "category", "fraud": bool}),
    ):
        assert_clean(open_table(frame))
    (folder := tmp_path / "months").mkdir()
    (folder / "1.csv").write_text(csv(CLEAN[:100], sep=";", decimal=","))
    CLEAN[100:][CLEAN.columns[::-1]].rename(columns=str.title).to_parquet(folder / "2.parquet", index=False)
    assert_clean(open_table(folder))
    assert_clean(open_table(folder / "[12].*"))


def test_the_hosts_time_zone_plays_no_part(monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    time.tzset()
    try:
        zoned = CLEAN.assign(time=CLEAN.time.dt.tz_localize("America/Phoenix"))
        assert_clean(open_table(zoned))
        assert_clean(open_table(zoned, Reading(query="SELECT * FROM data")))
    finally:
        monkeypatch.undo()
        time.tzset()


def with_line(line, place=5):
    lines = csv().splitlines()
    return "\n".join([*lines[:place], line, *lines[place:]]) + "\n"


@pytest.mark.parametrize(
    ("content", "code", "words"),
    [
        (csv(header=False), Code.NO_HEADER, "no header: line 1"),
        ("chip,yes\nonline,no\nchip,no\n", Code.NO_HEADER, "no header"),
        (with_line("2026-01-01,5,1,1,chip,0,extra"), Code.MALFORMED_ROW, "row 6 has 7 cells"),
        (with_line("2026-01-01,5", 1), Code.MALFORMED_ROW, "row 2 has 2 cells"),
        (with_line('2026-01-01,5,1,1,chip,"0'), Code.MALFORMED_ROW, "row 6 leaves a quote open"),
        (with_line("2026-01-01,unknown,1,1,chip,0"), Code.NOT_A_NUMBER, "row 6, column 'amount': 'unknown'"),
        (with_line("2026-02-30,5,1,1,chip,0"), Code.NOT_A_TIME, "row 6, column 'time'"),
        (with_line("2026-01-01,5,1,1,chip,maybe"), Code.UNKNOWN_LABEL, "'maybe' .* `positive`"),
        (
            csv(CLEAN[CLEAN.time.dt.day < 13], date_format="%d/%m/%Y"),
            Code.AMBIGUOUS,
            "day-first or month-first",
        ),
        (csv(CLEAN.assign(amount="1,234", risk=1, noise=2)), Code.AMBIGUOUS, "decimal comma or a thousands"),
        (csv().encode("utf-16"), Code.UNREADABLE_DATA, "encoding"),
        (with_line("2026-01-01,5,1,1,café,0", 250).encode("cp1252"), Code.UNREADABLE_DATA, "encoding"),
        (csv().replace("risk", "Amount"), Code.UNREADABLE_DATA, "two columns of one name"),
        (csv(CLEAN[:0]), Code.NO_ROWS, "no rows"),
        ("", Code.NO_ROWS, "empty"),
        (",".join(f"c{n}" for n in range(1001)) + "\n", Code.UNREADABLE_DATA, "the limit is 1000"),
    ],
    ids=lambda value: value.name if isinstance(value, Code) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, code, words):
    with pytest.raises(SiteError, match=words) as caught:
        opened(tmp_path, content).read(KINDS)
    assert caught.value.code is code


def test_evidence_late_in_a_long_file_decides_its_spelling(tmp_path):
    table = opened(tmp_path, "day;sum\n" + "01/02/2026;7\n" * 400_000 + "13/02/2026;1,5\n")
    columns = table.read({"day": Kind.TIME, "sum": Kind.NUMBER})
    assert (columns["day"][0], columns["sum"][-1]) == (pd.Timestamp("2026-02-01").timestamp(), 1.5)


def test_options_settle_what_a_file_cannot_show(tmp_path):
    table = opened(
        tmp_path,
        'day,sum,state\n01/02/2026,"1,234",Stolen\n01/03/2026,2,fine\n,,\n01/04/2026,3,\n',
        decimal=",",
        date_order="mdy",
    )
    columns = table.read({"day": Kind.TIME, "sum": Kind.NUMBER, "state": Kind.LABEL}, Labelling("stolen"))
    assert columns["day"][0] == pd.Timestamp("2026-01-02").timestamp()
    assert (columns["sum"][0], columns["state"].tolist()) == (np.float32(1.234), [1, 0, -1])


def test_a_code_is_one_category_however_it_is_typed():
    spellings = ([742, 5411], [742.0, 5411.0], ["0742", "5411"], ["742.0", " 5411 "])
    found = {
        tuple(open_table(pa.table({"mcc": codes})).read({"mcc": Kind.CATEGORY})["mcc"]) for codes in spellings
    }
    assert len(found) == 1


def test_a_query_sees_typed_columns_and_can_join_another_file(tmp_path):
    numbered = CLEAN.assign(number=range(300))
    numbered.loc[numbered.fraud == 1, ["number"]].to_csv(
        chargebacks := tmp_path / "chargebacks.csv", index=False
    )
    export = csv(
        numbered.drop(columns="fraud").assign(amount=(CLEAN.amount * 100).round()),
        sep=";",
        decimal=",",
        date_format="%d.%m.%Y %H:%M:%S",
    )
    query = f"""
        SELECT * REPLACE (amount / 100 AS amount), number IN (FROM '{chargebacks}') AS fraud
        FROM data WHERE time >= DATE '2026-01-01' ORDER BY number"""
    assert_clean(opened(tmp_path, export, query=query))
    for mistake in ("DROP TABLE data", "SELECT nothing FROM data"):
        with pytest.raises(SiteError, match=r"SELECT|nothing"):
            opened(tmp_path, export, query=mistake)


def withheld(table):
    return {verdict.name for verdict in screen(table) if verdict.withheld_as}


def test_identifiers_and_personal_details_are_left_out_by_name_or_by_content():
    random, rows = np.random.default_rng(0), len(CLEAN)
    personal = {
        "row": np.arange(rows),
        "x1": np.argsort(np.argsort(CLEAN.fraud, kind="stable")) + 7000,
        "x2": random.choice(["4111 1111 1111 1111", "5500005555555559"], rows),
        "x3": random.choice(["a@example.org", "b@example.org"], rows),
        "x4": [f"{value:032x}" for value in random.integers(2**62, size=rows)],
        "customerName": random.choice(["name a", "name b"], rows),
        "billing_address_1": random.choice(["street a", "street b"], rows),
        "DOB": random.choice(["1970-01-01", "1980-02-02"], rows),
        "mobile_no": random.integers(10**6, 10**6 + 50, rows),
    }
    useful = {
        "address_matches": random.integers(2, size=rows),
        "merchant_name": random.choice(["shop a", "shop b"], rows),
        "channel_id": random.integers(5, size=rows),
        "amount_cents": random.permutation(10**6)[:rows],
        "number_of_cards": random.integers(30, size=rows),
    }
    assert withheld(open_table(CLEAN.assign(**personal, **useful))) == personal.keys()


def test_the_public_files_are_screened_rightly(real_data):
    assert withheld(open_table(real_data / "sparkov_sample")) == {
        "unnamed column 1",
        "cc_num",
        "first",
        "last",
        "street",
        "zip",
        "lat",
        "long",
        "dob",
        "trans_num",
    }
    assert withheld(open_table(real_data / "vehicle_claims")) == {"PolicyNumber"}
    assert withheld(open_table(real_data / "ulb")) == set()
    assert withheld(open_table(real_data / "sichuan" / "nodes.parquet")) == {"id"}
