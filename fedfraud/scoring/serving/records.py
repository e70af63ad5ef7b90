"""Scoring JSON records. Values are read by the rules for files, and go through the same encoder."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

import numpy as np

from fedfraud.scoring.reasons import score_effects, strongest
from fedfraud.scoring.serving import json_values
from fedfraud.scoring.serving.fields import ABSENT, JsonRecord, optional_cell, read_column, required_cells
from fedfraud.scoring.serving.payment_reader import PaymentReader
from fedfraud_client.data.batches import CellError
from fedfraud_client.data.numbers import LARGEST
from fedfraud_common.arrays import Array, Columns, Doubles, Floats
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind, column_key
from fedfraud_common.features.history import Payments
from fedfraud_common.model import Model

_PLAIN_NUMBERS = {float, int}


class Parsed(NamedTuple):
    """Records in which no fault was found."""

    records: Sequence[JsonRecord]
    columns: dict[str, Array]
    payments: Payments | None
    """If the model has a recipe."""


class Verdicts(NamedTuple):
    values: Floats
    """A row for each feature."""
    scores: Doubles


class RecordScorer:
    """`read` finds any fault. `judge` then scores, with whatever columns were derived in between."""

    def __init__(self, model: Model) -> None:
        if model.job.needs_graph:
            raise FedfraudError(f"{model.job.model} needs a whole graph; use `fedfraud score --edges`")
        self.model = model
        self._kinds = kinds = model.given_kinds
        self._numbers = [name for name in kinds if kinds[name] is Kind.NUMBER]
        self._others = [name for name in kinds if kinds[name] is not Kind.NUMBER]
        self._names = self._numbers + self._others
        self.payment_reader = PaymentReader(model.recipe, model.contract) if model.recipe else None
        self.fields = (self.payment_reader.fields if self.payment_reader else {}) | kinds
        """What every record must hold."""
        self.id = model.job.id or (None if "id" in map(column_key, self.fields) else "id")
        """The field that names a record. It may be left out."""

    def score(self, records: Sequence[object], reasons: int = 0) -> list[JsonRecord]:
        """Results with gaps for whatever the model derives, which is all of it for one without a recipe."""
        parsed, derived = self.read(records), self.model.recipe.columns if self.model.recipe else {}
        gaps = dict.fromkeys(derived, np.full(len(records), np.nan, np.float32))
        return self.results(parsed, self.judge(parsed, gaps), reasons)

    def read(self, records: Sequence[object]) -> Parsed:
        contract, count = self.model.contract, len(self._numbers)
        rows = [
            required_cells(place, record, self._names, contract.lacks) for place, record in enumerate(records)
        ]
        cells = list(zip(*rows, strict=True))
        matrix = np.array(list(map(self._read_numbers, self._numbers, cells)), np.float32)
        columns: dict[str, Array] = dict(zip(self._numbers, matrix, strict=True))
        for name, column in zip(self._others, cells[count:], strict=True):
            if self._kinds[name] is Kind.CATEGORY:
                buckets = read_column(name, column, json_values.bucket_of, name, contract)
                columns[name] = np.array(buckets, np.uint32)
            else:
                moments = read_column(name, column, json_values.moment_of, contract)
                columns[name] = np.array([moment.clock for moment in moments])
        objects = cast(Sequence[JsonRecord], records)
        payments = self.payment_reader.read(objects, self.id) if self.payment_reader else None
        return Parsed(objects, columns, payments)

    def _read_numbers(self, name: str, cells: Sequence[Any]) -> Sequence[float]:
        contract = self.model.contract
        for cell in cells:
            if type(cell) not in _PLAIN_NUMBERS or not -LARGEST <= cell <= LARGEST or contract.gaps:
                return read_column(name, cells, json_values.number_of, name, contract)
        return cells

    def judge(self, parsed: Parsed, derived: Columns) -> Verdicts:
        model = self.model
        values = np.array(model.encoder.values({**derived, **parsed.columns}))
        return Verdicts(values, model.probabilities(model.predictor.margins(model.encoder, values)))

    def results(self, parsed: Parsed, verdicts: Verdicts, reasons: int) -> list[JsonRecord]:
        results = []
        for record, score in zip(parsed.records, verdicts.scores.tolist(), strict=True):
            id = optional_cell(record, self.id, ABSENT) if self.id else ABSENT
            result: JsonRecord = {"score": score, "alert": int(score >= self.model.threshold)}
            results.append(result if id is ABSENT else {"id": id} | result)
        if reasons:
            effects = score_effects(self.model, verdicts.values)
            for row, places in enumerate(strongest(effects, reasons).T):
                results[row]["reasons"] = [
                    self._reason(parsed.records[row], verdicts.values[:, row], place)
                    | {"effect": float(effects[place, row])}
                    for place in places[places >= 0]
                ]
        return results

    def ids(self, results: Sequence[JsonRecord]) -> list[str | None]:
        """As text, the way that a file's are read."""
        ids: list[str | None] = [None] * len(results)
        for row, result in enumerate(results):
            with suppress(CellError):
                ids[row] = json_values.key_of(result.get("id"), self.model.contract)
        return ids

    def _reason(self, record: JsonRecord, values: Floats, place: int) -> JsonRecord:
        schema, recipe = self.model.encoder, self.model.recipe
        name = schema.sources[place]
        if recipe is None or name in self._kinds:
            return {"column": name, "value": optional_cell(record, name)}
        (value,) = values[schema.source_places == place]
        return {"column": recipe.columns[name], "value": float(str(value))}
