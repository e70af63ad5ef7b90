"""One round of gradient descent on a network's tensors."""

import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_

from fedfraud_common.arrays import Floats
from fedfraud_common.job import NeuralJob


class Descent:
    def __init__(self, job: NeuralJob, layers: list[Tensor], proximal: float) -> None:
        self._layers = layers
        self._start = [layer.detach().clone() for layer in layers] if proximal else []
        self._proximal = proximal
        self._max_gradient = job.max_gradient
        optimizer = torch.optim.SGD if job.optimizer == "sgd" else torch.optim.Adam
        self._optimizer = optimizer(layers, job.learning_rate, weight_decay=job.weight_decay, fused=True)

    def step(self, loss: Tensor) -> None:
        self._optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        if self._max_gradient:  # One heavily weighted row can throw plain descent off for good.
            clip_grad_norm_(self._layers, self._max_gradient)
        for layer, start in zip(self._layers, self._start, strict=False):
            if layer.grad is not None:  # FedProx's pull towards the global model.
                layer.grad.add_(layer.detach() - start, alpha=self._proximal)
        self._optimizer.step()

    def parameters(self) -> Floats:
        return torch.cat([layer.detach().flatten() for layer in self._layers]).cpu().numpy()
