"""One round of gradient descent on a network's tensors.

It calls the optimizers' functions. Their classes would load torch's compiler, which takes seconds.
"""

import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fedfraud_common.arrays import Floats
from fedfraud_common.job import NeuralJob


class Descent:
    def __init__(self, job: NeuralJob, layers: list[Tensor], proximal: float) -> None:
        self._job = job
        self._layers = layers
        self._start = [layer.detach().clone() for layer in layers] if proximal else []
        self._proximal = proximal
        self._moments: dict[Tensor, tuple[Tensor, Tensor, Tensor]] = {}
        """For Adam: each layer's mean gradient, mean squared gradient and number of steps."""

    def step(self, loss: Tensor) -> None:
        for layer in self._layers:
            layer.grad = None
        loss.backward()  # type: ignore[no-untyped-call]
        if self._job.max_gradient:  # One heavily weighted row can throw plain descent off for good.
            clip_grad_norm_(self._layers, self._job.max_gradient)
        for layer, start in zip(self._layers, self._start, strict=False):
            if layer.grad is not None:  # FedProx's pull towards the global model.
                layer.grad.add_(layer.detach() - start, alpha=self._proximal)
        gradients = {layer: layer.grad for layer in self._layers if layer.grad is not None}
        with torch.no_grad():
            if self._job.optimizer == "sgd":
                self._plain_step(list(gradients), list(gradients.values()))
            else:
                self._adam_step(list(gradients), list(gradients.values()))

    def _plain_step(self, layers: list[Tensor], gradients: list[Tensor]) -> None:
        sgd(
            layers,
            gradients,
            [None] * len(layers),
            fused=True,
            lr=self._job.learning_rate,
            weight_decay=self._job.weight_decay,
            momentum=0,
            dampening=0,
            nesterov=False,
            maximize=False,
        )

    def _adam_step(self, layers: list[Tensor], gradients: list[Tensor]) -> None:
        for layer in set(layers) - self._moments.keys():
            self._moments[layer] = torch.zeros_like(layer), torch.zeros_like(layer), layer.new_zeros(())
        means, squares, steps = map(list, zip(*(self._moments[layer] for layer in layers), strict=True))
        adam(
            layers,
            gradients,
            means,
            squares,
            [],
            steps,
            fused=True,
            lr=self._job.learning_rate,
            weight_decay=self._job.weight_decay,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def parameters(self) -> Floats:
        return torch.cat([layer.detach().flatten() for layer in self._layers]).cpu().numpy()
