"""Arguments and options that several commands share."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
import typer.core

from fedfraud_common.errors import FedfraudError

if TYPE_CHECKING:
    from fedfraud_client.data.source import Past, Reading, SiteData
    from fedfraud_client.data.table import Table

typer.core.HAS_RICH = False  # Or typer 0.20 escapes the brackets in plain help too: "\[required]".

DATA_HELP = "A CSV, TSV, gzip or Parquet file, or a folder or pattern of them."

DataArgument = Annotated[str, typer.Argument(help=DATA_HELP)]
ModelArgument = Annotated[Path, typer.Argument(help="A model file.")]
OutFolder = Annotated[Path, typer.Option(help="The folder for the model, its metrics and its report.")]
OutFile = Annotated[Path, typer.Option(help="The file to write: .csv or .parquet.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any job key or model setting.")
]
Edges = Annotated[str | None, typer.Option(help="A file of edges, whose source and target are ids.")]
Query = Annotated[str | None, typer.Option(help="A DuckDB SELECT to read instead; the table is called data.")]
Encoding = Annotated[str | None, typer.Option(help="The text's encoding, if it is not UTF-8.")]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark, . or , if the file does not show it.")]
DateOrder = Annotated[str | None, typer.Option(help="dmy, mdy or ymd, if the file does not show it.")]
Declare = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Correct a guess: kinds.COLUMN, zone, time_unit or gaps."),
]
PastFile = Annotated[str | None, typer.Option("--past", help="Earlier payments, for a model with history.")]
NoPast = Annotated[bool, typer.Option("--no-past", help="The data holds all the payments there are.")]
SignalsFile = Annotated[Path | None, typer.Option("--signals", help="The site's signals.fedfraud.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class LogStyle(StrEnum):
    TEXT = "text"
    JSON = "json"


LogFormat = Annotated[LogStyle, typer.Option(envvar="FEDFRAUD_LOG_FORMAT", help="How to log.")]


def new_group(description: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )


def given(**options: object) -> dict[str, object]:
    return {name: value for name, value in options.items() if value is not None}


def reading(
    query: Query, encoding: Encoding, decimal: Decimal, date_order: DateOrder, declare: Declare = None
) -> "Reading":
    from fedfraud_client.data.source import Reading
    from fedfraud_common.job import parse_assignments

    settings = given(query=query, encoding=encoding, decimal=decimal, date_order=date_order)
    tables: dict[str, dict[str, object]] = {}
    for key, value in parse_assignments(declare or ()).items():
        if "." in key:
            table, _, column = key.partition(".")
            tables.setdefault(table, {})[column.strip('"')] = value
        else:
            settings[key] = value
    return Reading.from_settings(settings | tables, "options")


def source(
    data: str,
    edges: Edges,
    query: Query,
    encoding: Encoding,
    decimal: Decimal,
    order: DateOrder,
    declare: Declare = None,
) -> "SiteData":
    from fedfraud_client.data.source import SiteData

    return SiteData(data, edges, reading(query, encoding, decimal, order, declare))


def past_of(file: PastFile, no_past: NoPast) -> "Past":
    if file is not None and no_past:
        raise FedfraudError("give --past or --no-past, and not both")
    return False if no_past else file


def show_warnings(table: "Table") -> None:
    from fedfraud.cli.display import printable

    for warning in table.warnings:
        print(printable(f"warning: {warning}"), file=sys.stderr)
