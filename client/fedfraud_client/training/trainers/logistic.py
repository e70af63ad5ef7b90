"""A site's part in logistic regression: exact terms for Newton's method, or local gradient steps."""

from collections.abc import Iterator

import numpy as np

from fedfraud_client.training.rows import Material
from fedfraud_client.training.smote import synthetic_frauds
from fedfraud_client.training.trainers.averaging import AveragingTrainer, LocalResult, in_time
from fedfraud_client.training.trainers.base import Answer
from fedfraud_common import blas, parallel
from fedfraud_common.arrays import Array, Doubles, Floats, Ints
from fedfraud_common.job import LogisticJob
from fedfraud_common.metrics.curves import sigmoid
from fedfraud_common.predictors.logistic import Logistic
from fedfraud_common.protocol.questions import (
    GRADIENT_BITS,
    HESSIAN_ROOT_BITS,
    LOSS_BITS,
    NewtonTerms,
    Question,
    TrainLocally,
)
from fedfraud_common.secagg import fixed_point

_CHUNK_ROWS = 4096


class LogisticTrainer(AveragingTrainer):
    def __init__(self, job: LogisticJob, material: Material) -> None:
        super().__init__(material)
        self._job = job
        rows = material.training + synthetic_frauds(material, job.smote_ratio)
        pieces = [rows.take(piece) for piece in parallel.chunks(len(rows), _CHUNK_ROWS)]
        self._chunks = parallel.each(
            lambda piece: (material.schema.dense(piece.values), piece.labels), pieces
        )
        self._row_count = len(rows)

    def train(self, question: TrainLocally) -> LocalResult:
        start = coefficients = question.predictor.parameters.astype(np.float64)
        for _ in in_time(self._job.steps, self._job.deadline):
            gradient = sum(self._gradients(Logistic(parameters=coefficients)), np.zeros(len(coefficients)))
            with np.errstate(over="ignore"):
                slope = gradient / max(self._row_count, 1) + question.proximal * (coefficients - start)
                coefficients = coefficients - self._job.learning_rate * slope
            if not np.isfinite(coefficients).all():
                break
        return LocalResult(coefficients)

    def _gradients(self, model: Logistic) -> Iterator[Doubles]:
        for dense, labels in self._chunks:
            residuals = sigmoid(model.dense_margins(dense)) - labels
            yield np.r_[residuals @ dense, residuals.sum()]

    @blas.one_thread()
    def answer(self, question: Question) -> Answer:
        if not isinstance(question, NewtonTerms):
            return super().answer(question)
        model, size = Logistic(parameters=question.coefficients), len(question.coefficients)
        model.require_fit(self.material.schema)

        def add_up(first: int) -> Ints:
            total = np.zeros((size + 1, size + 1), np.int64)
            for dense, labels in self._chunks[first :: parallel.CORES]:
                self._add_terms(total, model, dense, labels)
            return total

        total: Ints = np.sum(
            parallel.each(add_up, range(min(parallel.CORES, len(self._chunks) or 1))), axis=0
        )
        return {
            "loss": total[0, 0],
            "gradient": total[0, 1:],
            "hessian": total[1:, 1:][np.triu_indices(size)],
        }

    def _add_terms(self, total: Ints, model: Logistic, dense: Floats, labels: Array) -> None:
        """The first row of `total` takes the loss and the gradient, and the rest the Hessian.

        Each row's terms are rounded to integers first. Their sums and products stay below 2^53 within
        a chunk, so floating point adds them exactly and the split of rows over sites changes nothing.
        """
        margins = model.dense_margins(dense)
        fitted = sigmoid(margins)
        inputs = np.column_stack([dense, np.ones(len(dense))])
        losses = np.logaddexp(0, np.where(labels, -margins, margins))
        terms = 2 * self.material.federation_rows  # SMOTE at most doubles the rows.
        total[0, 0] += fixed_point.quantise(losses, LOSS_BITS, terms=terms).sum()
        gradients = np.rint(inputs * ((fitted - labels) * 2.0**GRADIENT_BITS)[:, None])
        total[0, 1:] += gradients.sum(axis=0).astype(np.int64)
        roots = np.rint(inputs * (np.sqrt(fitted * (1 - fitted)) * 2.0**HESSIAN_ROOT_BITS)[:, None])
        total[1:, 1:] += (roots.T @ roots).astype(np.int64)
