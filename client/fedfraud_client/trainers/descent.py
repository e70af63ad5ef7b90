"""One round of gradient descent on a network's flat parameters."""

import torch
from torch import Tensor

from fedfraud_common.arrays import Floats
from fedfraud_common.job import NeuralJob
from fedfraud_common.predictors.layers import Shapes
from fedfraud_common.tensors import layers_of


class Descent:
    def __init__(self, job: NeuralJob, parameters: Floats, shapes: Shapes, proximal: float) -> None:
        self._start = layers_of(parameters, shapes)
        self.layers = [layer.clone().requires_grad_() for layer in self._start]
        self._proximal = proximal
        optimizer = torch.optim.SGD if job.optimizer == "sgd" else torch.optim.Adam
        self._optimizer = optimizer(self.layers, job.learning_rate, weight_decay=job.weight_decay, fused=True)

    def step(self, loss: Tensor) -> None:
        self._optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        for layer, start in zip(self.layers, self._start, strict=True) if self._proximal else ():
            if layer.grad is not None:  # FedProx's pull towards the global model.
                layer.grad.add_(layer.detach() - start, alpha=self._proximal)
        self._optimizer.step()

    def parameters(self) -> Floats:
        return torch.cat([layer.detach().flatten() for layer in self.layers]).cpu().numpy()
