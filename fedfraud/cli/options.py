"""Arguments and options that several commands share."""

import functools
import inspect
import sys
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, is_dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
import typer.core

from fedfraud_common.errors import FedfraudError

if TYPE_CHECKING:
    from fedfraud_client.data.source import Reading, SiteData
    from fedfraud_client.data.table import Table
    from fedfraud_common.job import AnyJob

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


def parse_assignments(assignments: Assignments) -> dict[str, object]:
    """Read `KEY=VALUE` pairs. A value is TOML, or else plain text."""
    settings: dict[str, object] = {}
    for assignment in assignments or ():
        key, equals, value = assignment.partition("=")
        if not equals:
            raise FedfraudError(f"--set and --declare take KEY=VALUE, not {assignment!r}")
        try:
            settings[key.strip()] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            settings[key.strip()] = value.strip()
    return settings


def given(**options: object) -> dict[str, object]:
    return {name: value for name, value in options.items() if value is not None}


@dataclass(frozen=True)
class Spelling:
    """The options that say how a file's cells are written."""

    encoding: Annotated[str | None, typer.Option(help="The text's encoding, if it is not UTF-8.")] = None
    decimal: Annotated[
        str | None, typer.Option(help="The decimal mark, . or , if the file does not show it.")
    ] = None
    date_order: Annotated[str | None, typer.Option(help="dmy, mdy or ymd, if the file does not show it.")] = (
        None
    )
    declare: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Correct a guess: kinds.COLUMN, zone, time_unit or gaps."),
    ] = None

    def reading(self) -> "Reading":
        from fedfraud_client.data.source import Reading

        settings = given(**asdict(self) | {"declare": None})
        tables: dict[str, dict[str, object]] = {}
        for key, value in parse_assignments(self.declare).items():
            if "." in key:
                table, _, column = key.partition(".")
                tables.setdefault(table, {})[column.strip('"')] = value
            else:
                settings[key] = value
        return Reading.from_settings(settings | tables, "options")


@dataclass(frozen=True)
class HowToRead(Spelling):
    query: Annotated[
        str | None, typer.Option(help="A DuckDB SELECT to read instead; the table is called data.")
    ] = None


@dataclass(frozen=True)
class Earlier:
    """The options that give a model its cards' past and the members' signals."""

    past: Annotated[str | None, typer.Option(help="Earlier payments, for a model with history.")] = None
    no_past: Annotated[bool, typer.Option("--no-past", help="The data holds all the payments there are.")] = (
        False
    )
    signals: Annotated[Path | None, typer.Option(help="The site's signals.fedfraud.")] = None


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """The command as typer must see it: each parameter that is a dataclass gives way to its fields."""
    own = inspect.signature(command).parameters
    groups: dict[str, Mapping[str, inspect.Parameter]] = {}
    for name, each in own.items():
        if isinstance(each.annotation, type) and is_dataclass(each.annotation):
            groups[name] = inspect.signature(each.annotation).parameters

    @functools.wraps(command)
    def flat(**values: object) -> None:
        for name, fields in groups.items():
            values[name] = own[name].annotation(**{field: values.pop(field) for field in fields})
        command(**values)

    parameters = [field for name, each in own.items() for field in groups.get(name, {name: each}).values()]
    flat.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
    )
    return flat


def source(data: str, edges: Edges, how: HowToRead, earlier: Earlier) -> "SiteData":
    from fedfraud_client.data.source import SiteData

    if earlier.past is not None and earlier.no_past:
        raise FedfraudError("give --past or --no-past, and not both")
    return SiteData(data, edges, how.reading()).after(
        False if earlier.no_past else earlier.past, earlier.signals
    )


def read_job(path: Path, assignments: Assignments = None) -> "AnyJob":
    from fedfraud_common import files
    from fedfraud_common.job import make_job

    return make_job(files.read_toml(path) | parse_assignments(assignments))


def show_warnings(table: "Table") -> None:
    from fedfraud.cli.display import printable

    for warning in table.warnings:
        print(printable(f"warning: {warning}"), file=sys.stderr)
