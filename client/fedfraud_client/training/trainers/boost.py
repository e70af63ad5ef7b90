"""Rows for `boost`: each row's margin under the ensemble so far, and a sample by gradient."""

import numpy as np

from fedfraud_client.training.rows import Material
from fedfraud_client.training.trainers.base import Answer
from fedfraud_client.training.trainers.grown import EVERY_ROW, GrownTrainer
from fedfraud_client.training.trainers.histogram_kernels import Sample, sample_gradients
from fedfraud_common import parallel
from fedfraud_common.arrays import Doubles, Ints
from fedfraud_common.job import BoostJob
from fedfraud_common.metrics.curves import COARSE_CELLS, count_scores
from fedfraud_common.predictors.base import Predictor
from fedfraud_common.predictors.trees import Trees
from fedfraud_common.protocol.histograms import base_margin
from fedfraud_common.protocol.questions import AddTrees, CountBoostedScores, Fact, Question, RowSet

_CHUNK_ROWS = 131072


class BoostTrainer(GrownTrainer):
    def __init__(self, job: BoostJob, material: Material) -> None:
        super().__init__(job, material)
        self._job = job
        self._validation_bins = material.schema.bins(material.validation.values)
        self._base = base_margin(material.federation_frauds, material.federation_rows)
        self._margins = np.full(len(self.labels), self._base)
        self._validation_margins = np.full(len(material.validation), self._base)
        self._added: list[Trees] = []
        self._sample: Sample | None = None

    def learn(self, fact: Fact) -> None:
        if not isinstance(fact, AddTrees):
            return super().learn(fact)
        self.material.require_fit(fact.trees)
        for margins, bins in ((self._margins, self.bins), (self._validation_margins, self._validation_bins)):
            work = [(margins[rows], bins, rows.start) for rows in parallel.chunks(len(margins), _CHUNK_ROWS)]
            parallel.each(lambda piece: fact.trees.add_to(*piece), work)
        self._added.append(fact.trees)
        self._sample = None
        return None

    def answer(self, question: Question) -> Answer:
        if isinstance(question, CountBoostedScores):
            return {
                "rows": count_scores(self._validation_margins, self.material.validation.labels, COARSE_CELLS)
            }
        return super().answer(question)

    def margins(self, predictor: Predictor, rows: RowSet, chosen: Ints | None = None) -> Doubles:
        """Those of the whole ensemble are known already."""
        if rows == "training" and chosen is None and self._added:
            ensemble = Trees.join(self._added, base=self._base)
            if ensemble.pack() == predictor.pack():
                return self._margins[: len(self.material.training)]
        return super().margins(predictor, rows, chosen)

    def sample(self, sampled: bool) -> tuple[Sample, Doubles]:
        if self._sample is None:
            self._sample = self._draw(self._job.small_gradient if sampled else 0.0)
        return self._sample, np.array([self._job.row_share]) if sampled else EVERY_ROW

    def _draw(self, small: float) -> Sample:
        salt = -2 - sum(map(len, self._added))  # Salts from 0 up are the trees' own.
        bits = self.packing.hessian_bits

        def draw(rows: slice) -> Ints:
            kept, *terms = sample_gradients(
                self._margins[rows], self.labels[rows], self.keys[rows], salt, small, bits
            )
            return np.stack([kept + rows.start, *terms])

        pieces = parallel.each(draw, parallel.chunks(len(self.labels), _CHUNK_ROWS) or [slice(0, 0)])
        kept, gradients, hessians = np.hstack(pieces)
        bins = self.bins.take(kept, axis=1)
        return Sample(bins, self.keys[kept], gradients, hessians << self.packing.count_bits, self.real[kept])
