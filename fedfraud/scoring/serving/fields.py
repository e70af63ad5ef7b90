"""Taking named fields out of JSON records, with errors that name the record and the field."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from fedfraud.scoring.serving.json_values import LONGEST_TEXT
from fedfraud_client.data.batches import CellError
from fedfraud_common.features.columns import column_key

JsonRecord = dict[str, Any]
Value = TypeVar("Value")

ABSENT = object()


class BadRecordError(Exception):
    """Its text names the field and never quotes the value."""

    def __init__(self, record: int, field: str | None, problem: str) -> None:
        super().__init__(f"records[{record}]" + (f", field {field!r}" if field else "") + f" {problem}")
        self.record = record
        self.field = field


def _by_key(record: JsonRecord) -> JsonRecord:
    return {column_key(name): cell for name, cell in record.items() if len(name) <= LONGEST_TEXT}


def required_cells(place: int, record: object, names: Sequence[str], lacks: Sequence[str] = ()) -> list[Any]:
    """A field that is left out is a mistake, unless the contract `lacks` it. A gap is written as null."""
    if not isinstance(record, dict):
        raise BadRecordError(place, None, "is not an object")
    try:
        return [record[name] for name in names]
    except KeyError:
        loose = dict.fromkeys(map(column_key, lacks)) | _by_key(record)
    for name in names:
        if column_key(name) not in loose:
            raise BadRecordError(place, name, "is missing; send null for a gap")
    return [loose[column_key(name)] for name in names]


def optional_cell(record: JsonRecord, name: str, absent: object = None) -> object:
    return record[name] if name in record else _by_key(record).get(column_key(name), absent)


def read_column(name: str, cells: Iterable[object], read: Callable[..., Value], *how: object) -> list[Value]:
    """`read` is one of `json_values`, and `how` its further arguments."""
    values: list[Value] = []
    try:
        for cell in cells:
            values.append(read(cell, *how))
    except CellError as error:
        raise BadRecordError(len(values), name, str(error)) from error
    return values
