"""Folders, patterns, formats, long lines, rows of totals, and what we write and read back."""

import bz2
import gzip
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from fedfraud import output
from fedfraud_client.data import files
from fedfraud_client.data.source import Reading, open_table
from fedfraud_common import parallel
from fedfraud_common.errors import SiteError
from fedfraud_common.features.columns import Kind
from fedfraud_common.limits import MAX_LINE_BYTES

CSV = b"x,y\n1,a\n"


def cells(data, name="x", folder=None, **reading):
    table = open_table(data, Reading(**reading), folder)
    return [cell for batch in table.batches([name]) for cell in batch.cells(name).to_pylist()]


def write(path, content=CSV):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def test_every_file_of_a_folder_is_read_or_named(tmp_path):
    for name, content in {"a.dat": CSV, "b.csv.bz2": bz2.compress(CSV), "_c.csv": CSV, "d/e": CSV}.items():
        write(tmp_path / "all" / name, content)
    for name in ("_SUCCESS", ".a.crc", "README.md"):
        write(tmp_path / "all" / name, b"")
    (tmp_path / "all" / "linked").symlink_to(write(tmp_path / "other" / "f.csv").parent)
    pyarrow.parquet.write_table(pa.table({"x": ["1"]}), tmp_path / "all" / "part-0")
    assert cells(tmp_path / "all") == cells(tmp_path / "all" / "*") == ["1"] * 6
    with zipfile.ZipFile(tmp_path / "all" / "g.csv.zip", "w") as archive:
        archive.writestr("g.csv", CSV)
    with pytest.raises(SiteError, match=r"g\.csv\.zip is a zip archive"):
        cells(tmp_path / "all")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.xlsx", b"PK\x03\x04", "Excel"),
        ("a.csv", b'{"x": 1}\n{"x": 2}\n', "JSON"),
        ("a.jsonl.gz", gzip.compress(b"[1]"), "JSON"),
        ("a.feather", b"ARROW1\0\0", "Feather"),
        ("a.csv", gzip.compress(CSV), "does not end in .gz"),
        ("a.csv.gz", CSV, "cannot be read"),
    ],
)
def test_an_unknown_format_is_named(tmp_path, name, content, words):
    with pytest.raises(SiteError, match=words):
        cells(write(tmp_path / name, content))


def test_hive_folders_give_their_columns(tmp_path):
    for channel in ("phone%20order", "__HIVE_DEFAULT_PARTITION__"):
        write(tmp_path / "day=2026-03-01" / f"channel={channel}" / "part.csv")
    for data in (tmp_path, tmp_path / "day=*"):
        assert open_table(data).names == ["x", "y", "day", "channel"]
        assert cells(data, "channel") == ["", "phone order"]


@pytest.mark.parametrize("marker", ["_delta_log/0.json", ".hoodie/a", "metadata/v1.metadata.json"])
def test_a_table_with_superseded_files_is_refused(tmp_path, marker):
    write(tmp_path / marker), write(tmp_path / "data" / "old.csv")
    for data in (tmp_path, tmp_path / "data", tmp_path / "*" / "*.csv"):
        with pytest.raises(SiteError, match="superseded"):
            cells(data)


@pytest.mark.parametrize("rows_before", [0, 300])
@pytest.mark.parametrize("limits", [1, 12])
def test_a_line_past_the_limit_is_refused(tmp_path, rows_before, limits):
    start = CSV + b"1,a\n" * rows_before + b"2,"
    assert cells(write(tmp_path / "a.csv", start + b"b" * 200_000 + b"\n"))[-1] == "2"
    with pytest.raises(SiteError, match=r"too long.* 1,048,576 bytes"):
        cells(write(tmp_path / "a.csv", start + b"b" * (limits * MAX_LINE_BYTES + 1) + b"\n"))


@pytest.mark.parametrize(
    ("last", "kept"),
    [("Total,30,", False), ("Grand total:,30.00,", False), ("Summe,30,", False), ("TOTAL,20,web", True)],
)
def test_a_closing_row_of_totals_is_left_out_and_said_so(tmp_path, last, kept):
    table = open_table(write(tmp_path / "a.csv", f"shop,x,channel\nA,10,web\nB,20,atm\n{last}\n\n".encode()))
    assert sum(len(batch.cells("x")) for batch in table.batches(["x"])) == 2 + kept
    assert ["row 4 holds totals" in warning for warning in table.warnings] == [True] * (not kept)


def test_a_value_may_equal_its_columns_name(tmp_path):
    assert cells(write(tmp_path / "a.csv", b"x,Fraud\n1,Not Fraud\n2,Fraud\n"), "Fraud") == [
        "Not Fraud",
        "Fraud",
    ]


def test_what_we_escape_for_spreadsheets_we_read_back(tmp_path):
    values = ["+01:00", "=1+1", "'=1+1", "@a", "-a", "'quoted'", "-1,5", "+44 20"]
    output.write_table(
        [pa.record_batch({"=x": values, "id": [20260300001.0] * 8})], path := tmp_path / "a.csv"
    )
    assert cells(path, "=x") == values and set(cells(path, "id")) == {"20260300001"}
    assert [line.split('"')[1] for line in path.read_text().splitlines()[:3]] == ["'=x", "+01:00", "'=1+1"]


def test_ids_pass_through_a_query_as_they_are(tmp_path):
    for ids in (["20260300001", "7"], ["7"] * 6000 + ["007"], ["7"] * 6000 + ["12345678901234567891"]):
        path = write(tmp_path / "a.csv", "\n".join(["x,y", *(f"{each},a" for each in ids)]).encode())
        assert list(map(str, cells(path, query="FROM data"))) == ids


def test_paths_in_a_query_start_at_the_given_folder(tmp_path, monkeypatch):
    write(tmp_path / "site" / "more.csv", b"x\n5\n"), write(tmp_path / "more.csv", b"x\n6\n")
    monkeypatch.chdir(tmp_path)
    for query in ("FROM 'more.csv'", "FROM read_csv('mo*.csv')"):
        assert cells(write(tmp_path / "a.csv"), folder=tmp_path / "site", query=query) == [5]


def test_a_parquet_file_that_is_read_in_strips_keeps_its_rows_even_if_it_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_CELLS_A_STRIP", 1)
    monkeypatch.setattr(parallel, "CORES", 2)
    columns = {name: np.arange(7000.0) + place for place, name in enumerate("abcde")}
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "rows.parquet", row_group_size=3000)
    pyarrow.parquet.write_table(pa.table(columns).sort_by([("a", "descending")]), tmp_path / "next.parquet")
    table, passes, read = open_table(tmp_path / "rows.parquet"), [], files.ParquetFile._read
    assert table.head("E").to_pylist()[:3000] == list(range(4, 3004))

    def replacing(part, file, names):
        passes.append(names)
        if len(passes) == 1:
            (tmp_path / "next.parquet").replace(tmp_path / "rows.parquet")
        return read(part, file, names)

    monkeypatch.setattr(files.ParquetFile, "_read", replacing)
    found = table.read(dict.fromkeys("EdcbA", Kind.NUMBER))
    assert passes == [["e", "d"], ["c", "b"], ["a"]]
    assert all((found[name] == columns[name.lower()]).all() for name in "EdcbA")


def test_a_strip_that_ends_with_its_first_row_group_is_not_taken_for_the_whole_file(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_CELLS_A_STRIP", 1)
    monkeypatch.setattr(parallel, "CORES", 2)
    table = {"kind": pa.array(["a"] * 400).dictionary_encode(), "late": [None] * 100 + [1.5] * 300}
    pyarrow.parquet.write_table(
        pa.table(table | {"x": [1] * 400}), tmp_path / "a.parquet", row_group_size=100
    )
    assert open_table(tmp_path / "a.parquet").kind("late") is Kind.NUMBER
