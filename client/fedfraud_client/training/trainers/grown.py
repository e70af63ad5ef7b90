"""A site's part in growing trees from summed histograms."""

from abc import ABC, abstractmethod

import numpy as np

from fedfraud_client.training.rows import Material
from fedfraud_client.training.smote import synthetic_frauds
from fedfraud_client.training.trainers.base import Answer, Trainer
from fedfraud_client.training.trainers.histogram_kernels import Sample, add_histograms
from fedfraud_common import parallel
from fedfraud_common.arrays import Doubles, Ints
from fedfraud_common.job import GrownJob
from fedfraud_common.limits import MAX_SUM_LENGTH
from fedfraud_common.protocol import histograms
from fedfraud_common.protocol.questions import KEY_CELLS, CountKeys, Histograms, Question
from fedfraud_common.serialization import MalformedError

_WORK_WORTH_A_THREAD = 100_000
EVERY_ROW = np.ones(1)


class GrownTrainer(Trainer, ABC):
    def __init__(self, job: GrownJob, material: Material) -> None:
        super().__init__(material)
        self.packing = histograms.Packing.of(job, material.federation_rows)
        real, synthetic = material.training, synthetic_frauds(material, job.smote_ratio)
        self.bins = material.schema.bins(real.values)
        if len(synthetic):
            self.bins = np.hstack([self.bins, material.schema.bins(synthetic.values)])
        self.labels = np.r_[real.labels, synthetic.labels]
        self.keys = np.r_[real.keys, synthetic.keys]
        self.real = (np.arange(len(self.labels)) < len(real)).astype(np.uint8)

    @abstractmethod
    def sample(self, sampled: bool) -> tuple[Sample, Doubles]:
        """The rows for the trees now growing, and the odds that a tree takes a row once, twice, ..."""

    def answer(self, question: Question) -> Answer:
        if isinstance(question, CountKeys):
            return {
                "rows": np.bincount(
                    (self.material.training.keys % KEY_CELLS).astype(np.int64), minlength=KEY_CELLS
                )
            }
        return (
            {"words": self._histograms(question)}
            if isinstance(question, Histograms)
            else super().answer(question)
        )

    def _histograms(self, question: Histograms) -> Ints:
        widths, columns = self.material.schema.widths, question.columns
        self.material.require_fit(question.trees)
        if (
            columns.max() >= len(widths)
            or (starts := histograms.offsets(widths, columns))[-1] > MAX_SUM_LENGTH
        ):
            raise MalformedError("histograms of features that do not exist, or of too many")
        slots = np.full(len(question.trees.feature), -1)
        slots[question.nodes] = np.arange(len(question.nodes))
        sample, odds = self.sample(question.sampled)

        def add_up(rows: slice) -> Ints:
            words = np.zeros(starts[-1], np.int64)
            routes = question.trees.routes
            add_histograms(
                sample, rows.start, rows.stop, routes, question.numbers, odds, slots, columns, starts, words
            )
            return words

        rows = len(sample.keys)
        threads = min(parallel.CORES, 1 + rows * len(question.trees) // _WORK_WORTH_A_THREAD)
        first, *others = parallel.each(add_up, parallel.chunks(rows, rows // threads + 1) or [slice(0, 0)])
        return sum(others, first)
