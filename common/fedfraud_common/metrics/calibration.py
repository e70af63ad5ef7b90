"""Platt scaling: a rising straight line on the log-odds, so the ranking of rows is kept."""

from typing import Self

import numpy as np
from pydantic import Field

from fedfraud_common.arrays import Array, Doubles, Ints
from fedfraud_common.metrics.curves import cell_margins, sigmoid
from fedfraud_common.serialization import Record

_MIN_SLOPE = 1e-3


class Calibration(Record):
    slope: float = Field(1, gt=0)
    intercept: float = 0

    def probabilities(self, margins: Array) -> Doubles:
        return sigmoid(self.slope * margins.astype(np.float64) + self.intercept)

    @classmethod
    def fit(cls, counts: Ints) -> Self:
        """Fit to `curves.count_scores`, with Platt's softened targets, which keep the slope finite."""
        legitimate, frauds = counts.sum(axis=1)
        used = counts.any(axis=0)
        rows = counts.sum(axis=0)[used]
        targets = (counts[1] * (frauds + 1) / (frauds + 2) + counts[0] / (legitimate + 2))[used]
        inputs = np.stack([cell_margins(counts.shape[1], 0.5)[used], np.ones(len(rows))], axis=1)

        def loss(line: Doubles) -> float:
            return float(rows @ np.logaddexp(0, inputs @ line) - targets @ (inputs @ line))

        base_rate = np.array([0, np.log((frauds + 1) / (legitimate + 1))])
        line = base_rate
        for _ in range(100):
            fitted = sigmoid(inputs @ line)
            hessian = (inputs.T * rows * fitted * (1 - fitted)) @ inputs + 1e-9 * np.eye(2)
            step = np.linalg.solve(hessian, inputs.T @ (rows * fitted - targets))
            while loss(line - step) > loss(line):
                step /= 2
            line = line - step
            if np.abs(step).max() < 1e-9:
                break
        if line[0] < _MIN_SLOPE:  # The scores say nothing, so every row gets about the base rate.
            return cls(slope=_MIN_SLOPE, intercept=float(base_rate[1]))
        return cls(slope=float(line[0]), intercept=float(line[1]))
