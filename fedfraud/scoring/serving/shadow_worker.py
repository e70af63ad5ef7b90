"""The challenger's process: `MODEL CONTRACT [SIGNALS]`. It reads what `shadow` sends, until that ends."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from pydantic_core import from_json

from fedfraud.scoring.serving.enrichment import signal_columns
from fedfraud.scoring.serving.fields import BadRecordError, JsonRecord
from fedfraud.scoring.serving.monitoring import SCORE_BOUNDS, score_counts
from fedfraud.scoring.serving.signal_feed import SignalFeed
from fedfraud.scoring.serving.switching import scorer_of
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.contract import Contract
from fedfraud_common.model import Model
from fedfraud_common.serialization import Record

_Batch = tuple[list[JsonRecord], dict[str, list[float]], list[JsonRecord]]
"""Records, their history columns, and the served model's results."""

_NICENESS = 10


class Comparison(Record):
    """Counts of records since the challenger began."""

    both: int = 0
    served_only: int = 0
    challenger_only: int = 0
    """These three count alerts."""
    unreadable: int = 0
    difference: float = 0
    scores: tuple[int, ...] = (0,) * (len(SCORE_BOUNDS) + 1)
    score_sum: float = 0


class Challenger:
    def __init__(self, model: Path, declared: Contract, signals: Path | None) -> None:
        self._scorer = scorer_of(Model.load(model), declared)
        self._feed = SignalFeed(signals) if signals else None
        self.comparison = Comparison()

    def compare(self, batches: list[_Batch]) -> None:
        recipe, offered = self._scorer.model.recipe, sum(len(records) for records, _, _ in batches)
        if self._feed:
            with suppress(FedfraudError, OSError):  # The service reports it.
                self._feed.follow(recipe)
        needs_history = recipe is not None and recipe.has_history
        batches = [batch for batch in batches if batch[1] or not needs_history]
        scored = 0
        if batches:
            names = batches[0][1] if needs_history else {}
            history = {name: [cell for batch in batches for cell in batch[1][name]] for name in names}
            records = [record for batch in batches for record in batch[0]]
            scored = self._compare((records, history, [result for batch in batches for result in batch[2]]))
        self._add(unreadable=offered - scored)

    def _compare(self, batch: _Batch) -> int:
        """Add the records that the challenger can read, and return how many those are."""
        (records, history, results), scorer = batch, self._scorer
        try:
            parsed = scorer.read(records)
        except BadRecordError:
            rows = [row for row, record in enumerate(records) if self._can_read(record)]
            history = {name: [column[row] for row in rows] for name, column in history.items()}
            readable = [records[row] for row in rows], history, [results[row] for row in rows]
            return self._compare(readable) if rows else 0
        derived = {name: np.array(column, np.float32) for name, column in history.items()}
        scores = scorer.judge(parsed, derived | signal_columns(scorer, parsed, self._feed)).scores
        alerts, served = scores >= scorer.model.threshold, np.array([each["alert"] for each in results], bool)
        self._add(
            both=(alerts & served).sum(),
            served_only=(served & ~alerts).sum(),
            challenger_only=(alerts & ~served).sum(),
            difference=np.abs(scores - [each["score"] for each in results]).sum(),
            scores=score_counts(scores),
            score_sum=scores.sum(),
        )
        return len(records)

    def _can_read(self, record: JsonRecord) -> bool:
        try:
            self._scorer.read([record])
        except BadRecordError:
            return False
        return True

    def _add(self, **more: ArrayLike) -> None:
        sums = {name: np.add(getattr(self.comparison, name), each).tolist() for name, each in more.items()}
        self.comparison = Comparison.model_validate(self.comparison.model_dump() | sums)


def main(model: str, declared: str, signals: str | None = None) -> None:
    os.nice(_NICENESS)
    try:
        challenger = Challenger(
            Path(model), Contract.model_validate_json(declared), Path(signals) if signals else None
        )
        for line in sys.stdin.buffer:
            challenger.compare(from_json(line))
            print(challenger.comparison.model_dump_json(), flush=True)
    except Exception as error:  # Its text might quote a record.
        sys.exit(f"The challenger failed with {type(error).__name__}")


if __name__ == "__main__":
    main(*sys.argv[1:])
