"""The user's DuckDB query. Its input and its result lie on disk, so that neither has to fit in memory."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import duckdb
import pyarrow as pa
import pyarrow.parquet

from fedfraud_client.data import sql
from fedfraud_client.data.batches import Part
from fedfraud_client.data.files import ParquetFile
from fedfraud_client.data.guessing import guess_zone
from fedfraud_client.data.table import Table
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.contract import Contract


def select(table: Table, query: str, folder: Path | None) -> Part:
    """The result, in a file that is open but has no name left, and so ends with the part."""
    zone = table.contract.zone or guess_zone(table, table.names)
    table = table.under(Contract(zone=zone))
    with (
        sql.connect() as database,
        tempfile.NamedTemporaryFile(prefix="fedfraud-") as stored,
        tempfile.NamedTemporaryFile(prefix="fedfraud-") as result,
    ):
        statements = [statement.type for statement in database.extract_statements(query)]
        if statements != [duckdb.StatementType.SELECT]:
            raise SiteError(Code.UNREADABLE_DATA, "the query must be one SELECT; the table is called `data`")
        _write(sql.typed_batches(table, sql.natural_typings(table)), stored)
        database.execute(f"SET TimeZone = {sql.literal(zone or 'UTC')}")
        database.execute(f"CREATE VIEW data AS FROM read_parquet({sql.literal(stored.name)})")
        if folder:
            database.execute(f"SET file_search_path = {sql.literal(str(folder.absolute()))}")
            query = _with_paths_from(folder.absolute(), query)
        try:
            _write(sql.batches(database, query), result)
        except (OSError, pa.ArrowException) as error:  # What DuckDB finds past the first rows comes so.
            raise SiteError(Code.UNREADABLE_DATA, f"DuckDB: {error}") from error
        return ParquetFile(pa.OSFile(result.name), f"the query on {table.origin}")


def _write(batches: Iterator[pa.RecordBatch], file: IO[bytes]) -> None:
    first = next(batches)
    with pyarrow.parquet.ParquetWriter(file, first.schema, use_dictionary=False) as writer:
        writer.write_batch(first)
        for batch in batches:
            try:
                writer.write_batch(batch.cast(first.schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                problem = f"the table's files hold a column as different types: {error}"
                raise SiteError(Code.UNREADABLE_DATA, problem) from error
    file.flush()


def _with_paths_from(folder: Path, query: str) -> str:
    """DuckDB's search path comes second to the working directory, which may hold a file of the same name."""

    def anchored(literal: re.Match[str]) -> str:
        path = folder / literal[1]
        return sql.literal(str(path)) if path.is_file() else literal[0]

    return re.sub(r"'([^'\n\0]{1,200}\.(?i:csv|tsv|txt|parquet|pq|json|jsonl|gz|zst))'", anchored, query)
