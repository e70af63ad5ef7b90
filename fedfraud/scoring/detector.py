"""A trained model as its users hold it: give it a table, get scores."""

import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from fedfraud import frames
from fedfraud.scoring.coverage import Coverage
from fedfraud.scoring.derived import derived_columns
from fedfraud.scoring.reasons import reason_columns
from fedfraud_client.data.batches import as_text
from fedfraud_client.data.files import Data
from fedfraud_client.data.source import Past, Reading, Signals, SiteData
from fedfraud_client.data.table import Table
from fedfraud_common.arrays import Columns, Doubles
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.graph import Graph
from fedfraud_common.limits import MAX_REASONS
from fedfraud_common.model import Model
from fedfraud_common.predictors.agnn import Agnn, fraud_log_odds
from fedfraud_common.predictors.base import RowPredictor
from fedfraud_common.predictors.cnn import Cnn

if TYPE_CHECKING:
    from fedfraud_common.predictors.custom_modules import Builder

Output = dict[str, pa.Array]


def load(path: str | os.PathLike[str], *, module: "Builder | None" = None) -> "Detector":
    """Open a model file. `module` is what `simulate` was given, if it was given one."""
    model = Model.load(Path(path))
    if module is not None:
        from fedfraud_common.predictors import custom_modules

        if not (isinstance(model.predictor, Cnn) and model.predictor.module):
            raise FedfraudError(f"{path} was not trained with a `module`")
        custom_modules.register(model.predictor.module, module)
    return Detector(model)


class Detector:
    def __init__(self, model: Model) -> None:
        self.model = model

    def __repr__(self) -> str:
        return f"<Detector {self.model}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        self.model.save(Path(path))

    def score(
        self,
        data: Data,
        *,
        edges: Data | None = None,
        past: Past = None,
        signals: Signals = None,
        reasons: int = 0,
        **reading: object,
    ) -> Any:
        """A row for each row of `data`: the job's `id` column if it is there, `score` and `alert`.

        A model with history needs `past`, the earlier payments or False; one with signals, their table.
        `reasons` adds that many of the columns that raised each score most, their values and effects.
        `reading` may hold `query`, `encoding` and the contract's keys, such as `zone`. A pandas or Polars
        table gives one of its own kind, and a path or an Arrow table an Arrow table.
        """
        source = SiteData(data, edges, Reading.from_settings(reading, "score")).after(past, signals)
        scores = pa.Table.from_batches(list(self.score_batches(source, reasons)))
        for warning in source.table.warnings:
            warnings.warn(warning, stacklevel=2)
        return frames.like(data, scores, same_rows=not reading.get("query"))

    def graph_of(self, source: SiteData) -> Graph | None:
        """Check that the data is what this model reads, and give its graph if the model needs one."""
        job, recipe, table = self.model.job, self.model.recipe, source.table
        needed = dict.fromkeys([*self.model.given_kinds, *(recipe.raw_columns if recipe else ())])
        if missing := [name for name in needed if not table.find(name)]:
            raise FedfraudError(
                f"{table.origin} lacks columns that the model needs: {', '.join(map(repr, missing))}"
            )
        if source.has_edges and not job.needs_graph:
            raise FedfraudError(f"this {job.model} model does not use --edges")
        return source.graph(str(job.id)) if job.needs_graph else None

    def score_batches(self, source: SiteData, reasons: int = 0) -> Iterator[pa.RecordBatch]:
        """At least one batch, in the table's order. Only derived columns are held for the whole table."""
        if not 0 <= reasons <= MAX_REASONS:
            raise FedfraudError(f"reasons must be from 0 to {MAX_REASONS}")
        if reasons and not isinstance(self.model.predictor, RowPredictor):
            raise FedfraudError(f"{self.model.job.model} gives no reasons; graph-boost does")
        source = source.under(self.model.contract)
        graph, table = self.graph_of(source), source.table
        id_column = table.find(self.model.job.id) if self.model.job.id else None
        outputs = (
            self._score_rows(table, derived_columns(self.model, source), id_column, reasons)
            if graph is None
            else [self._score_nodes(table, graph, reasons)]
        )
        for output in outputs:
            yield pa.record_batch(output)

    def _verdicts(self, margins: Doubles) -> Output:
        scores = self.model.probabilities(margins)
        return {
            "score": pa.array(scores),
            "alert": pa.array((scores >= self.model.threshold).astype(np.int8)),
        }

    def _score_rows(
        self, table: Table, derived: Columns, id_column: str | None, reasons: int
    ) -> Iterator[Output]:
        schema, given, batch, start = self.model.encoder, self.model.given_kinds, None, 0
        names = [*given, *([id_column] if id_column else [])] or table.names[:1]
        coverage = Coverage(self.model)
        for batch in table.batches(names):
            rows = slice(start, start + len(batch.cells(names[0])))
            start = rows.stop
            own = {name: column[rows] for name, column in derived.items()}
            values = schema.values(batch.parse(given) | own)
            coverage.add(values)
            output = self._verdicts(self.model.predictor.margins(schema, values))
            if id_column:  # Of several files, one may hold ids as numbers and the next as text.
                ids = batch.cells(id_column)
                output = {id_column: as_text(ids) if len(table.parts) > 1 else ids} | output
            if reasons:
                output |= reason_columns(
                    self.model, values, {name: batch.cells(name) for name in given}, reasons
                )
            yield output
        coverage.report(table)
        if batch is None:
            yield ({id_column: pa.array([], pa.string())} if id_column else {}) | self._verdicts(np.empty(0))

    def _score_nodes(self, table: Table, graph: Graph, reasons: int) -> Output:
        job, schema, predictor = self.model.job, self.model.encoder, self.model.predictor
        id_column = str(table.find(str(job.id)))
        cells = _whole_columns(table, [id_column, *(schema.kinds if reasons else ())])
        values = schema.values(table.read(schema.kinds) if schema.kinds else {}, graph)
        Coverage(self.model).add(values).report(table)
        output = {id_column: cells[id_column]}
        if isinstance(predictor, Agnn) and len(predictor.classes) > 2:
            class_scores = predictor.class_scores(schema, values, graph)
            likeliest = pa.array(predictor.classes).take(class_scores.argmax(axis=1))
            return output | self._verdicts(fraud_log_odds(class_scores)) | {"class": likeliest}
        output |= self._verdicts(predictor.margins(schema, values, graph))
        return output | (reason_columns(self.model, values, cells, reasons) if reasons else {})


def _whole_columns(table: Table, names: list[str]) -> Output:
    """As they are stored; or as text if there are several files, whose types may differ."""
    pieces: dict[str, list[pa.Array]] = {name: [] for name in names}
    for batch in table.batches(names):
        for name, own in pieces.items():
            own.append(as_text(batch.cells(name)) if len(table.parts) > 1 else batch.cells(name))
    return {name: pa.concat_arrays(own) for name, own in pieces.items()}


def ranked(batches: Iterable[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """Scores, highest first, and ties in their order. Without an id, `row` says which row each was."""
    scores = pa.Table.from_batches(list(batches))
    if scores.column_names[0] == "score":
        scores = scores.add_column(0, "row", pa.array(np.arange(1, scores.num_rows + 1)))
    return scores.sort_by([("score", "descending")]).to_batches() or [
        pa.RecordBatch.from_pylist([], scores.schema)
    ]
