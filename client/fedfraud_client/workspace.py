"""A site's working memory for one job. It hears facts, and computes the vectors that the gate masks.

It is a cache: the site's data and the coordinator's facts are enough to build it again.
"""

import logging

import numpy as np

from fedfraud_client.labelled import LabelledColumns
from fedfraud_client.rows import Material
from fedfraud_client.site import Records
from fedfraud_client.trainers import trainer_for
from fedfraud_client.trainers.base import Answer, Trainer
from fedfraud_common import parallel
from fedfraud_common.arrays import Floats, Ints
from fedfraud_common.job import AnyJob
from fedfraud_common.metrics import FINE_CELLS, Curve, count_scores, shown
from fedfraud_common.questions import (
    CountBins,
    CountCells,
    CountEdges,
    CountRows,
    CountScores,
    Fact,
    Question,
    SplitRows,
    UseColumns,
    UseSchema,
)
from fedfraud_common.records import MalformedError
from fedfraud_common.schema import Feature

_GROSS_FACTOR = 20
_SAMPLE_ROWS = 5000


class Workspace:
    def __init__(self, site: str, job: AnyJob, sites: int, records: Records, log: logging.Logger) -> None:
        self._site = site
        self._job = job
        self._sites = sites
        self._records = records
        self._log = log
        self._stage: LabelledColumns | Trainer | None = None

    def learn(self, fact: Fact) -> None:
        match self._stage, fact:
            case None, UseColumns():
                self._stage = LabelledColumns(self._records, self._job, fact.kinds)
            case LabelledColumns() as columns, SplitRows():
                columns.split(fact)
            case LabelledColumns() as columns, UseSchema():
                training, validation, nodes = columns.encode(fact.agreed)
                material = Material(
                    self._site,
                    self._sites,
                    fact.agreed,
                    training,
                    validation,
                    nodes,
                    self._job.seed,
                    fact.rows,
                    fact.frauds,
                    self._log,
                )
                _warn_of_other_units(material)
                self._stage = trainer_for(self._job, material)
            case Trainer() as trainer, _:
                trainer.learn(fact)
            case _:
                raise MalformedError(f"{type(fact).__name__} is out of turn")

    def answer(self, question: Question) -> Answer:
        match self._stage, question:
            case LabelledColumns() as columns, CountRows():
                return columns.count_rows()
            case LabelledColumns() as columns, CountCells():
                return columns.count_cells(question)
            case LabelledColumns() as columns, CountEdges():
                return columns.count_edges()
            case Trainer() as trainer, CountBins():
                return _count_bins(trainer.material)
            case Trainer() as trainer, CountScores():
                return self._count_scores(trainer, question)
            case Trainer() as trainer, _:
                return trainer.answer(question)
        raise MalformedError(f"{type(question).__name__} is out of turn")

    def _count_scores(self, trainer: Trainer, question: CountScores) -> Ints:
        rows = trainer.material.rows(question.rows)
        trainer.material.require_fit(question.predictor)
        margins = trainer.margins(question.predictor, question.rows)
        counts = count_scores(margins, rows.labels, question.cells)
        if question.cells == FINE_CELLS:
            own = Curve.of_counts(counts)
            self._log.info(
                "On this site's own %s rows (%d, with %d frauds): average precision %s, ROC-AUC %s",
                *(question.rows, len(rows), own.frauds, shown(own.average_precision), shown(own.roc_auc)),
            )
        return counts


def _count_bins(material: Material) -> Ints:
    training = material.training

    def count(feature: Feature, values: Floats) -> Ints:
        """Sorting and then looking for each edge is quicker than looking for each value's bin."""
        by_class = []
        for ordered in (np.sort(values[training.labels == label]) for label in (0, 1)):
            *starts, gaps_start = np.searchsorted(ordered, np.r_[feature.bin_starts, np.float32(np.nan)])
            by_class.append(np.r_[starts[0] + len(ordered) - gaps_start, np.diff([*starts, gaps_start])])
        return np.column_stack(by_class).ravel()

    features = zip(material.schema.features, training.values, strict=True)
    return np.concatenate(parallel.each(lambda pair: count(*pair), features))


def _warn_of_other_units(material: Material) -> None:
    stride = max(1, len(material.training) // _SAMPLE_ROWS)
    for feature, values in zip(material.schema.features, material.training.values, strict=True):
        if difference := _gross_difference(feature, values[::stride]):
            material.log.warning("Column %r differs from the other sites': %s", feature.column, difference)


def _gross_difference(feature: Feature, values: Floats) -> str | None:
    present = values[~np.isnan(values)]
    if len(present) < 50:
        return None
    if feature.view == "category":
        rare = bool(feature.buckets) and len(feature.buckets) < 20 and (present == 0).mean() > 0.9
        return (
            "nearly all of its categories are rare in the federation. Are they spelt alike?" if rare else None
        )
    low, median, high = np.quantile(present, [0.25, 0.5, 0.75])
    own, pooled = max(abs(low), abs(high)), abs(feature.center) + feature.scale
    if feature.view == "number" and high > low and not 1 / _GROSS_FACTOR < own / pooled < _GROSS_FACTOR:
        return f"its median is {median:.4g} here and {feature.center:.4g} overall. Is the unit the same?"
    return None
