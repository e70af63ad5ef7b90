"""Rows for `forest` and `tree`. With the label as gradient and 1 as Hessian, the best split is Gini's."""

import math

import numpy as np

from fedfraud_client.training.rows import Material
from fedfraud_client.training.trainers.grown import EVERY_ROW, GrownTrainer
from fedfraud_client.training.trainers.histogram_kernels import Sample
from fedfraud_common.arrays import Doubles
from fedfraud_common.job import GrownJob
from fedfraud_common.protocol.histograms import GRADIENT_BITS, MOST_COPIES

_BOOTSTRAP = 1 - np.cumsum([1 / (math.e * math.factorial(copies)) for copies in range(MOST_COPIES)])
"""A Poisson bootstrap: unlike drawing n rows of n, it needs nothing of the other rows."""


class ForestTrainer(GrownTrainer):
    def __init__(self, job: GrownJob, material: Material) -> None:
        super().__init__(job, material)
        self._bootstraps = job.trees > 1
        gradients = -self.labels.astype(np.int64) << GRADIENT_BITS
        hessians = np.full(len(gradients), 1 << (self.packing.hessian_bits + self.packing.count_bits))
        self._sample = Sample(self.bins, self.keys, gradients, hessians, self.real)

    def sample(self, sampled: bool) -> tuple[Sample, Doubles]:
        return self._sample, _BOOTSTRAP if sampled and self._bootstraps else EVERY_ROW
