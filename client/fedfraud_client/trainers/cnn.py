"""Local training of the CNN."""

import numpy as np
import torch
from torch.nn import functional

from fedfraud_client.rows import Material
from fedfraud_client.smote import synthetic_frauds
from fedfraud_client.trainers.averaging import AveragingTrainer
from fedfraud_common import parallel
from fedfraud_common.arrays import Floats, Ints
from fedfraud_common.job import CnnJob
from fedfraud_common.predictors import network
from fedfraud_common.questions import TrainLocally
from fedfraud_common.torch_device import DEVICE, one_thread

_BATCHES_ENCODED_AT_ONCE = 64


class CnnTrainer(AveragingTrainer):
    def __init__(self, job: CnnJob, material: Material) -> None:
        super().__init__(material)
        self._job = job
        self._rows = material.training + synthetic_frauds(material, job.smote_ratio)
        order = np.argsort(self._rows.keys)  # The order of the file must not matter.
        self._legitimate, self._frauds = (order[self._rows.labels[order] == label] for label in (0, 1))

        # One sampling rate for all sites, so that their models share one base rate.
        legitimate = material.federation_rows - material.federation_frauds
        frauds = max(material.federation_frauds, job.smote_ratio * legitimate)
        self._kept = min(1, job.legitimate_per_fraud * frauds / max(legitimate, 1)) or 1

    def dense_margins(self, parameters: Floats, dense: Floats) -> Floats:
        return network.margins(parameters, dense)

    def train(self, question: TrainLocally) -> Floats:
        job, schema = self._job, self.material.schema
        random = self.material.random(question.round)
        with one_thread():
            layers = network.layers_of(question.parameters.copy(), sum(schema.dense_widths))
            layers = [layer.detach().requires_grad_() for layer in layers]
            optimizer = self._optimizer(layers)
            for _ in range(job.epochs):
                epoch = self._draw_epoch(random)
                for piece in parallel.chunks(len(epoch), job.batch_size * _BATCHES_ENCODED_AT_ONCE):
                    rows = self._rows.take(epoch[piece])
                    inputs = torch.from_numpy(schema.dense(rows.values)).to(DEVICE)
                    labels = torch.from_numpy(rows.labels).to(DEVICE, torch.int64)
                    for batch in parallel.chunks(len(rows), job.batch_size):
                        optimizer.zero_grad()
                        logits = network.logits(layers, inputs[batch], self._keep(random, batch))
                        functional.cross_entropy(logits, labels[batch]).backward()  # type: ignore[no-untyped-call]
                        optimizer.step()
            return torch.cat([layer.detach().flatten() for layer in layers]).cpu().numpy()

    def _keep(self, random: np.random.Generator, batch: slice) -> torch.Tensor | None:
        if not self._job.dropout:
            return None
        keep = random.random((batch.stop - batch.start, 512), np.float32) >= self._job.dropout
        return torch.from_numpy(keep / np.float32(1 - self._job.dropout)).to(DEVICE)

    def _optimizer(self, layers: list[torch.Tensor]) -> torch.optim.Optimizer:
        if self._job.optimizer == "sgd":
            return torch.optim.SGD(layers, self._job.learning_rate, fused=True)
        return torch.optim.AdamW(
            layers, self._job.learning_rate, weight_decay=self._job.weight_decay, fused=True
        )

    def _draw_epoch(self, random: np.random.Generator) -> Ints:
        """Every fraud and a fresh sample of the legitimate rows, shuffled."""
        sample = random.choice(self._legitimate, round(len(self._legitimate) * self._kept), replace=False)
        return random.permutation(np.r_[self._frauds, sample])
