"""Telling a file's format by its first bytes or its name, so that one that we do not read is named."""

import re
from pathlib import Path

import pyarrow as pa

from fedfraud_common.errors import Code, SiteError

_BY_SUFFIX = {
    "an Excel workbook": (".xlsx", ".xlsm", ".xlsb", ".xls"),
    "an OpenDocument spreadsheet": (".ods",),
    "JSON": (".json", ".jsonl", ".ndjson"),
    "a tar archive": (".tar", ".tgz"),
    "a SAS, SPSS or Stata file": (".sas7bdat", ".xpt", ".sav", ".dta"),
    "a Python pickle": (".pkl", ".pickle"),
    "an ORC file": (".orc",),
}
_BY_START = {
    "a zip archive": rb"PK\x03\x04",
    "a 7-Zip, RAR or xz archive": rb"7z\xbc\xaf|Rar!\x1a|\xfd7zXZ",
    "compressed, but its name does not end in .gz, .bz2 or .zst": rb"\x1f\x8b|BZh\d1AY|\x28\xb5\x2f\xfd",
    "an Excel workbook": rb"\xd0\xcf\x11\xe0",
    "an Arrow or Feather file": rb"ARROW1\0|FEA1",
    "an Avro file": rb"Obj\x01",
    "an HDF5 file": rb"\x89HDF",
    "an SQLite or DuckDB database": rb"SQLite format|(?s:.{8})DUCK(?s:.)\0",
    "a PDF document": rb"%PDF-",
    "JSON": rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*)?\{\s*"[^"]*"\s*:',
    "XML or HTML": rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:\?xml|!doctype|html)",
}
_VERSIONED = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}


def is_parquet(path: Path) -> bool:
    """False for what may be CSV. Any other format is refused."""
    try:
        with pa.input_stream(path) as stream:
            start = stream.read(256)
    except OSError as error:
        raise SiteError(Code.UNREADABLE_DATA, f"{path} cannot be read: {error}") from error
    if start.startswith(b"PAR1\x15") or path.suffix.lower() in (".parquet", ".pq"):
        return True
    suffix = Path(re.sub(r"\.(?:gz|bz2|zst|lz4)$", "", path.name)).suffix.lower()
    named = [name for name, suffixes in _BY_SUFFIX.items() if suffix in suffixes]
    if found := named + [name for name, pattern in _BY_START.items() if re.match(pattern, start)]:
        raise SiteError(
            Code.UNREADABLE_DATA,
            f"{path} is {found[0]}, which fedfraud does not read; give it CSV or Parquet",
        )
    return False


def refuse_versioned_tables(files: list[Path]) -> None:
    """Their folders keep superseded files beside the live ones."""
    for folder in {folder for file in files for folder in file.absolute().parents}:
        for marker, name in _VERSIONED.items():
            if any(folder.glob(marker)):
                raise SiteError(
                    Code.UNREADABLE_DATA,
                    f"{folder} is {name} table, which also holds superseded rows. Export its current version "
                    "as Parquet or CSV",
                )
