"""Rows for `boost`: each row's margin under the ensemble so far, and a sample by gradient."""

import numpy as np

from fedfraud_client.training.rows import Material
from fedfraud_client.training.trainers.base import Answer
from fedfraud_client.training.trainers.gradient_sampling import Sample, sample_gradients
from fedfraud_client.training.trainers.grown import EVERY_ROW, GrownTrainer
from fedfraud_common import parallel
from fedfraud_common.arrays import Doubles, Floats, Ints
from fedfraud_common.job import BoostJob
from fedfraud_common.metrics.losses import base_margin, sum_losses
from fedfraud_common.predictors.trees import Trees
from fedfraud_common.protocol.candidates import SumBoostedLosses
from fedfraud_common.protocol.questions import Question, RowSet

_CHUNK_ROWS = 131072
_LEAF_DECIMALS = 4


class BoostTrainer(GrownTrainer):
    def __init__(self, job: BoostJob, material: Material) -> None:
        super().__init__(job, material)
        self._job = job
        self.base = base_margin(material.federation_frauds, material.federation_rows)
        self._record_bins = np.ascontiguousarray(self.bins.T)
        self._validation_bins = material.schema.bins(material.validation.values)
        self._margins = np.full(len(self.labels), self.base)
        self._validation_margins = np.full(len(material.validation), self.base)

    def bounded(self, values: Doubles) -> Floats:
        largest = self._job.max_step * self._job.learning_rate
        return values.clip(-largest, largest).round(_LEAF_DECIMALS).astype(np.float32)

    def add(self, trees: Trees) -> None:
        super().add(trees)
        for margins, bins in ((self._margins, self.bins), (self._validation_margins, self._validation_bins)):
            work = [(margins[rows], bins, rows.start) for rows in parallel.chunks(len(margins), _CHUNK_ROWS)]
            parallel.each(lambda piece: trees.add_to(*piece), work)

    def answer(self, question: Question) -> Answer:
        if isinstance(question, SumBoostedLosses) and (not self.grove or self.grove.is_untouched):
            return {
                "losses": sum_losses(self._validation_margins, self.material.validation.labels, self.base)
            }
        return super().answer(question)

    def final_margins(self, rows: RowSet) -> Doubles:
        """Those of the whole ensemble are known already."""
        if isinstance(self.final, Trees) and len(self.final) == self.count:
            margins = self._margins if rows == "training" else self._validation_margins
            return margins[: len(self.material.rows(rows))]
        return super().final_margins(rows)

    def sample(self, sampled: bool) -> tuple[Sample, Doubles]:
        salt, small = (
            -2 - self.count,
            self._job.small_gradient if sampled else 0.0,
        )  # Trees' salts start at 0.

        def draw(rows: slice) -> tuple[Ints, Ints]:
            kept, terms = sample_gradients(
                self._margins[rows], self.labels[rows], self.keys[rows], salt, small
            )
            return kept + rows.start, terms

        pieces = parallel.each(draw, parallel.chunks(len(self.labels), _CHUNK_ROWS) or [slice(0, 0)])
        kept, terms = map(np.concatenate, zip(*pieces, strict=True))
        terms[:, 2] = self.counted[kept]
        sample = Sample(self._record_bins.take(kept, axis=0), self.keys[kept], terms)
        return sample, np.array([self._job.row_share]) if sampled else EVERY_ROW
