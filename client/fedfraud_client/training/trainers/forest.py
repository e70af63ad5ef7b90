"""Rows for `forest` and `tree`. With the label as gradient and 1 as Hessian, the best split is Gini's."""

import math

import numpy as np

from fedfraud_client.training.rows import Material
from fedfraud_client.training.trainers.gradient_sampling import COPY_BITS, Sample
from fedfraud_client.training.trainers.grown import EVERY_ROW, GrownTrainer
from fedfraud_common.arrays import Doubles, Floats
from fedfraud_common.job import GrownJob
from fedfraud_common.predictors.trees import rounded_probability
from fedfraud_common.protocol.candidates import SUM_BITS

_BOOTSTRAP = 1 - np.cumsum([1 / (math.e * math.factorial(copies)) for copies in range(2**COPY_BITS - 1)])
"""A Poisson bootstrap: unlike drawing n rows of n, it needs nothing of the other rows."""


class ForestTrainer(GrownTrainer):
    def __init__(self, job: GrownJob, material: Material) -> None:
        super().__init__(job, material)
        self._bootstraps = job.trees > 1
        terms = np.empty((len(self.labels), 3), np.int64)
        terms[:, 0], terms[:, 1] = self.labels.astype(np.int64) << SUM_BITS, 1 << SUM_BITS
        terms[:, 2] = self.counted
        self._sample = Sample(np.ascontiguousarray(self.bins.T), self.keys, terms)
        self.bins = self._sample.bins.T

    def sample(self, sampled: bool) -> tuple[Sample, Doubles]:
        return self._sample, _BOOTSTRAP if sampled and self._bootstraps else EVERY_ROW

    def bounded(self, values: Doubles) -> Floats:
        return rounded_probability(values.clip(0, 1))
