"""Scoring JSON records. Values are read by the rules for files, and go through the same encoder."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fedfraud_client.data import json_values, numbers
from fedfraud_client.data.batches import CellError
from fedfraud_common import attribution
from fedfraud_common.arrays import Array
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind, column_key
from fedfraud_common.model import Model

JsonRecord = dict[str, Any]

_PLAIN_NUMBERS = {float, int}
_key = lru_cache(maxsize=4096)(column_key)


class BadRecordError(Exception):
    """Its text names the field and never quotes the value."""

    def __init__(self, record: int, field: str | None, problem: str) -> None:
        super().__init__(f"records[{record}]" + (f", field {field!r}" if field else "") + f" {problem}")
        self.record = record
        self.field = field


class RecordScorer:
    def __init__(self, model: Model) -> None:
        if model.job.needs_graph:
            raise FedfraudError(f"{model.job.model} needs a whole graph; use `fedfraud score --edges`")
        self.model = model
        self._kinds = model.encoder.kinds
        self._names = sorted(self._kinds, key=lambda name: self._kinds[name] is not Kind.NUMBER)
        self._numbers = sum(kind is Kind.NUMBER for kind in self._kinds.values())

    def score(self, records: Sequence[object], reasons: int = 0) -> list[JsonRecord]:
        if not records:
            return []
        model, rows = self.model, [self._cells(place, record) for place, record in enumerate(records)]
        values = np.array(model.encoder.values(self._columns(rows)))
        scores = model.probabilities(model.predictor.margins(model.encoder, values)).tolist()
        results: list[JsonRecord] = [
            {"score": score, "alert": int(score >= model.threshold)} for score in scores
        ]
        if reasons:
            strongest = attribution.strongest(
                attribution.column_effects(model.encoder, model.predictor, values), reasons
            )
            for result, row, places in zip(results, rows, strongest.T, strict=True):
                columns = [model.encoder.sources[place] for place in places if place >= 0]
                result["reasons"] = [
                    {"column": name, "value": row[self._names.index(name)]} for name in columns
                ]
        return results

    def _cells(self, place: int, record: object) -> list[Any]:
        """A field that is left out is a mistake. A gap is written as null."""
        if not isinstance(record, dict):
            raise BadRecordError(place, None, "is not an object")
        try:
            return [record[name] for name in self._names]
        except KeyError:
            loose = {
                _key(name): value for name, value in record.items() if len(name) <= json_values.LONGEST_TEXT
            }
        for name in self._names:
            if _key(name) not in loose:
                raise BadRecordError(place, name, "is missing; send null for a gap")
        return [loose[_key(name)] for name in self._names]

    def _columns(self, rows: list[list[Any]]) -> dict[str, Array]:
        count = self._numbers
        matrix = np.array(
            [self._plain_numbers(place, row[:count]) for place, row in enumerate(rows)], np.float32
        )
        columns: dict[str, Array] = dict(zip(self._names, matrix.T, strict=False))
        for index, name in enumerate(self._names[count:], count):
            columns[name] = np.array(
                [self._value(place, name, row[index]) for place, row in enumerate(rows)],
                np.uint32 if self._kinds[name] is Kind.CATEGORY else np.float64,
            )
        return columns

    def _plain_numbers(self, place: int, cells: list[Any]) -> list[Any]:
        plain = set(map(type, cells)) <= _PLAIN_NUMBERS and not self.model.contract.gaps
        if plain and max(map(abs, cells), default=0) <= numbers.LARGEST:
            return cells
        return [self._value(place, name, cell) for name, cell in zip(self._names, cells, strict=False)]

    def _value(self, place: int, name: str, cell: object) -> float:
        contract, kind = self.model.contract, self._kinds[name]
        try:
            if kind is Kind.CATEGORY:
                return json_values.bucket_of(cell, name, contract)
            if kind is Kind.TIME:
                return json_values.moment_of(cell, contract).clock
            return json_values.number_of(cell, contract)
        except CellError as error:
            raise BadRecordError(place, name, str(error)) from error
