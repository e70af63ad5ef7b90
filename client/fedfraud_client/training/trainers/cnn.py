"""Local training of the CNN."""

from collections.abc import Iterator

import numpy as np
import torch
from torch.nn import functional

from fedfraud_client.training.rows import Material
from fedfraud_client.training.smote import synthetic_frauds
from fedfraud_client.training.trainers.averaging import AveragingTrainer, LocalResult, in_time
from fedfraud_client.training.trainers.descent import Descent
from fedfraud_common import parallel
from fedfraud_common.arrays import Doubles, Ints
from fedfraud_common.job import CnnJob
from fedfraud_common.predictors import cnn_torch
from fedfraud_common.predictors.cnn import Cnn
from fedfraud_common.predictors.torch_runtime import DEVICE, one_thread
from fedfraud_common.protocol.questions import TrainLocally
from fedfraud_common.serialization import MalformedError

_BATCHES_ENCODED_AT_ONCE = 64
_PREFERENCE_FOR_UNUSUAL = 0.7
_FEW_FRAUDS = 400
_FRAUDS_A_CATEGORY = 10
_STEPS_AN_EPOCH = 32
_BATCH_SIZES = (32, 256)
"""Unless the job says, a small site takes small batches, so that it still takes several steps."""
_LEAST_EPOCH = 4000
_MOST_EPOCH = 100_000
"""Rows in a sampled epoch, over the whole federation."""


class CnnTrainer(AveragingTrainer):
    def __init__(self, job: CnnJob, material: Material) -> None:
        super().__init__(material)
        self._job = job
        self._rows = material.training + synthetic_frauds(material, job.smote_ratio)
        # With few frauds, a network learns them by heart unless they are blurred.
        self._noise = min(1, _FEW_FRAUDS / material.federation_frauds) if job.noise is None else job.noise
        self._swaps = self._swap_chances() if self._noise else {}
        self._order = np.argsort(self._rows.keys)  # The order of the file must not matter.
        self._chances, self._weights = np.ones((2, len(self._rows)), np.float32)
        if job.legitimate_per_fraud:
            self._plan_sampling()
        self._batch_size = job.batch_size or int(
            np.clip(self._chances.sum() / _STEPS_AN_EPOCH, *_BATCH_SIZES)
        )

    def _swap_chances(self) -> dict[int, float]:
        """Categories are blurred too, by swapping them between rows, where they have few frauds each."""
        frauds, features = self.material.federation_frauds, self.material.schema.features
        return {
            place: chance
            for place, feature in enumerate(features)
            if feature.view == "category"
            and (chance := 1 - frauds / (_FRAUDS_A_CATEGORY * feature.width)) > 0
        }

    def _plan_sampling(self) -> None:
        """Most legitimate rows teach little, so an epoch samples them and weights them up.

        False alerts come from unusual rows, so those are drawn more often. The rates come from the
        federation's totals, so that all sites' models share one base rate.
        """
        job, material = self._job, self.material
        legitimate = material.federation_rows - material.federation_frauds
        frauds = max(material.federation_frauds, job.smote_ratio * legitimate)
        kept = min(1, max(job.legitimate_per_fraud * frauds, _LEAST_EPOCH) / max(legitimate, 1))
        thinned = min(1, _MOST_EPOCH / (frauds + kept * legitimate))
        self._chances *= thinned
        rows = self._order[self._rows.labels[self._order] == 0]
        if kept < 1 and len(rows):
            ranks = np.argsort(np.argsort(-self._unusualness()[rows], kind="stable"))
            preference = (ranks + 1.0) ** -_PREFERENCE_FOR_UNUSUAL
            self._chances[rows] = np.minimum(1, preference / preference.mean() * kept * thinned)
            self._weights[rows] = min(1, job.legitimate_weight * kept) * thinned / self._chances[rows]

    def _unusualness(self) -> Doubles:
        pieces = (self._rows.take(piece) for piece in parallel.chunks(len(self._rows), 8192))
        return np.concatenate(
            [np.square(self.material.schema.dense(piece.values)).sum(axis=1) for piece in pieces]
        )

    def train(self, question: TrainLocally) -> LocalResult:
        job, random = self._job, self.material.random(question.round)
        cnn = question.predictor
        if not isinstance(cnn, Cnn):
            raise MalformedError("not the job's model")
        with one_thread():
            layers, forward = cnn_torch.assembled(cnn, sum(self.material.schema.dense_widths), training=True)
            descent = Descent(job, layers, question.proximal)
            for _ in in_time(job.epochs, job.deadline):
                epoch = random.permutation(
                    self._order[random.random(len(self._order)) < self._chances[self._order]]
                )
                for piece in parallel.chunks(len(epoch), self._batch_size * _BATCHES_ENCODED_AT_ONCE):
                    for inputs, labels, weights in self._batches(epoch[piece], random):
                        losses = functional.cross_entropy(forward(inputs), labels, reduction="none")
                        descent.step((losses * weights).mean())
            return LocalResult(descent.parameters())

    def _batches(self, chosen: Ints, random: np.random.Generator) -> Iterator[tuple[torch.Tensor, ...]]:
        schema, rows = self.material.schema, self._rows.take(chosen)
        for place, chance in self._swaps.items():
            swapped = np.flatnonzero(random.random(len(rows)) < chance)
            rows.values[place][swapped] = self._rows.values[place][random.choice(self._order, len(swapped))]
        dense = schema.dense(rows.values)
        if self._noise:
            dense += random.standard_normal(dense.shape, np.float32) * (self._noise * schema.is_scaled)
        inputs, labels, weights = (
            torch.from_numpy(array).to(DEVICE)
            for array in (dense, rows.labels.astype(np.int64), self._weights[chosen])
        )
        for batch in parallel.chunks(len(rows), self._batch_size):
            yield inputs[batch], labels[batch], weights[batch]
