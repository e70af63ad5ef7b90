"""A site's working memory for one job. It hears facts, and computes the vectors that the gate masks.

It is a cache: the site's data and the coordinator's facts are enough to build it again.
"""

import logging

import numpy as np

from fedfraud_client.site import Preparation
from fedfraud_client.training.prepared_table import LabelledColumns
from fedfraud_client.training.rows import Material, Secrets
from fedfraud_client.training.scale_check import warn_of_other_units
from fedfraud_client.training.trainers import trainer_for
from fedfraud_client.training.trainers.base import Answer, Trainer
from fedfraud_common import parallel
from fedfraud_common.arrays import Floats, Ints
from fedfraud_common.attribution import column_effects
from fedfraud_common.features.schema import Feature
from fedfraud_common.job import AnyJob
from fedfraud_common.metrics.curves import FINE_CELLS, Curve, count_scores, shown
from fedfraud_common.protocol.layout import Scope
from fedfraud_common.protocol.questions import (
    TALLY_BITS,
    CountBins,
    CountCells,
    CountEdges,
    CountHolders,
    CountRows,
    CountScores,
    Fact,
    Question,
    SplitRows,
    SumEffects,
    UseSchema,
)
from fedfraud_common.secagg import fixed_point
from fedfraud_common.serialization import MalformedError


class Workspace:
    def __init__(
        self,
        site: str,
        job: AnyJob,
        sites: int,
        table: LabelledColumns,
        secrets: Secrets,
        log: logging.Logger,
    ) -> None:
        self._site = site
        self._job = job
        self._sites = sites
        self._log = log
        self.secrets = secrets
        self.scope = Scope(job, sites)
        self._salt = secrets.own.derive("split").salt
        self.preparation = Preparation(kinds=table.kinds, salt=f"{self._salt:x}")
        self._stage: LabelledColumns | Trainer = table

    def learn(self, fact: Fact) -> None:
        match self._stage, fact:
            case LabelledColumns() as columns, SplitRows():
                columns.split(fact, self._salt)
                self.preparation = self.preparation.model_copy(update={"split": fact})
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
                    self.secrets,
                    fact.rows,
                    fact.frauds,
                    self._log,
                )
                self.scope = Scope(self._job, self._sites, fact.agreed)
                warn_of_other_units(material)
                self._stage = trainer_for(self._job, material)
            case Trainer() as trainer, _:
                trainer.learn(fact)
            case _:
                raise MalformedError(f"{type(fact).__name__} is out of turn")

    def answer(self, question: Question) -> Answer:
        match self._stage, question:
            case LabelledColumns() as columns, CountRows():
                return {"rows": columns.count_rows()}
            case LabelledColumns() as columns, CountHolders():
                return {"sites": columns.count_holders()}
            case LabelledColumns() as columns, CountCells():
                return {"rows": columns.count_cells(question)}
            case LabelledColumns() as columns, CountEdges():
                return {"graph": columns.count_edges()}
            case Trainer() as trainer, CountBins():
                return {"rows": _count_bins(trainer.material)}
            case Trainer() as trainer, CountScores():
                return {"rows": self._count_scores(trainer, question)}
            case Trainer() as trainer, SumEffects():
                return {"effects": _sum_effects(trainer.material, question)}
            case Trainer() as trainer, _:
                return trainer.answer(question)
        raise MalformedError(f"{type(question).__name__} is out of turn")

    def _count_scores(self, trainer: Trainer, question: CountScores) -> Ints:
        rows = trainer.material.rows(question.rows)
        trainer.material.require_fit(question.predictor)
        chosen, labels = None, rows.labels
        if max(question.one_in) > 1:
            chosen = np.flatnonzero(rows.draws * np.take(question.one_in, labels) < 1)
            labels = labels[chosen]
        counts = count_scores(
            trainer.margins(question.predictor, question.rows, chosen), labels, question.cells
        )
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
            starts = np.searchsorted(ordered, np.append(feature.bin_starts, np.float32(np.nan)))
            by_class.append(np.r_[starts[0] + len(ordered) - starts[-1], np.diff(starts)])  # Gaps sort last.
        return np.column_stack(by_class)

    features = zip(material.schema.features, training.values, strict=True)
    return np.concatenate(parallel.each(lambda pair: count(*pair), features))


def _sum_effects(material: Material, question: SumEffects) -> Ints:
    material.require_fit(question.predictor)
    rows = material.rows(question.rows)
    frauds = rows.take(rows.labels == 1)
    sample = frauds.take(frauds.draws < question.share)
    effects = column_effects(material.schema, question.predictor, sample.values)
    total: Ints = fixed_point.quantise(effects, TALLY_BITS, terms=2 * material.federation_rows).sum(axis=1)
    return total
