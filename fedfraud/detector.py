"""A trained model as its users hold it: give it a table, get scores."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedfraud_client.data.batches import as_text
from fedfraud_client.data.parts import Data
from fedfraud_client.data.source import Reading, open_table
from fedfraud_client.data.table import Table
from fedfraud_common.arrays import Doubles
from fedfraud_common.errors import FedfraudError
from fedfraud_common.model import Model


def load(path: str | os.PathLike[str]) -> "Detector":
    """Open a model file."""
    return Detector(Model.load(Path(path)))


class Detector:
    def __init__(self, model: Model) -> None:
        self.model = model

    def save(self, path: str | os.PathLike[str]) -> None:
        self.model.save(Path(path))

    def score(self, data: Data, **reading: str | None) -> Any:
        """A row for each row of `data`: the job's `id` column if it is there, `score` and `alert`.

        A pandas or Polars table gives one of its own kind, and a path or an Arrow table an Arrow table.
        `reading` may hold `query`, `encoding`, `decimal` and `date_order`.
        """
        table = open_table(data, Reading.from_settings(reading, "score"))
        scores = pa.Table.from_batches(list(self.score_batches(table)))
        library = type(data).__module__.partition(".")[0]
        if library == "polars":
            return sys.modules[library].from_arrow(scores)
        if library == "pandas":
            frame = scores.to_pandas()
            return frame if reading.get("query") else frame.set_axis(data.index)  # type: ignore[union-attr]
        return scores

    def score_batches(self, table: Table) -> Iterator[pa.RecordBatch]:
        """At least one batch, in the table's order, without holding the table in memory."""
        kinds = self.model.encoder.kinds
        self._require(table, list(kinds))
        id_column = self.model.job.id and table.find(self.model.job.id)
        empty = True
        for batch in table.batches([*kinds, *([id_column] if id_column else [])]):
            ids = {id_column: batch.cells(id_column)} if id_column else {}
            if table.has_several_parts:  # One may hold ids as numbers, and the next as text.
                ids = {name: as_text(cells) for name, cells in ids.items()}
            empty = False
            yield self._results(ids, self.model.scores(batch.parse(kinds)))
        if empty:
            yield self._results({id_column: pa.array([], pa.string())} if id_column else {}, np.empty(0))

    def _results(self, ids: dict[str, pa.Array], scores: Doubles) -> pa.RecordBatch:
        return pa.record_batch(
            {**ids, "score": scores, "alert": (scores >= self.model.threshold).astype(np.int8)}
        )

    def _require(self, table: Table, names: list[str]) -> None:
        if missing := [name for name in names if not table.find(name)]:
            raise FedfraudError(
                f"{table.origin} lacks columns that the model needs: {', '.join(map(repr, missing))}"
            )
