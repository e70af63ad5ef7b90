"""The CNN's forward pass in torch, as a function of its parameters."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedfraud_common import parallel
from fedfraud_common.arrays import Floats
from fedfraud_common.predictors import custom_modules
from fedfraud_common.predictors.cnn import DENSE_UNITS, KERNEL, MAX_LENGTH, POOL, Cnn, layer_shapes
from fedfraud_common.predictors.torch_runtime import DEVICE, layers_of, one_thread

_SCORING_BATCH = 256 if DEVICE.type == "cpu" else 8192  # More rows fall out of a processor's cache.


def logits(layers: list[Tensor], rows: Tensor) -> Tensor:
    """The inputs of the softmax."""
    return functional.linear(_dense_units(layers, rows), *layers[-2:])


def _dense_units(layers: list[Tensor], rows: Tensor) -> Tensor:
    """The inputs of the output layer.

    The first convolution is a matrix product and the second runs channels-last. Both equal `Conv1d`,
    which takes longer.
    """
    if rows.shape[1] > MAX_LENGTH:
        rows = functional.linear(rows, *layers[:2])
    first, first_bias, second, second_bias, dense, dense_bias = layers[-8:-2]
    padded = functional.pad(rows, (1, 1 + -rows.shape[1] % POOL**2))
    windows = padded.unfold(1, KERNEL, 1).contiguous()
    hidden = functional.linear(windows, first, first_bias)[:, None].permute(0, 3, 1, 2)
    hidden = functional.max_pool2d(hidden, (1, POOL)).relu()
    filters = second.view(len(second), 1, KERNEL, -1).permute(0, 3, 1, 2)
    hidden = functional.conv2d(hidden, filters, second_bias, padding=(0, 1))
    hidden = functional.max_pool2d(hidden, (1, POOL)).relu()
    return functional.linear(hidden.permute(0, 2, 3, 1).flatten(1), dense, dense_bias).relu()


def assembled(cnn: Cnn, inputs: int, *, training: bool) -> tuple[list[Tensor], Callable[[Tensor], Tensor]]:
    """The network's tensors, and the function from rows to logits that reads them."""
    if cnn.module:
        module = custom_modules.instance(cnn.module, inputs, cnn.parameters).train(training)
        return list(module.parameters()), module
    layers = layers_of(cnn.parameters, layer_shapes(inputs), training=training)
    return layers, partial(logits, layers)


def dense_units(cnn: Cnn, dense: Floats) -> Floats:
    """In double precision, so that a row's result does not depend on its place in a batch."""
    layers = [
        layer.double() for layer in layers_of(cnn.parameters, layer_shapes(dense.shape[1]), training=False)
    ]
    found = np.empty((len(dense), DENSE_UNITS), np.float32)
    with one_thread(), torch.inference_mode():
        for batch in parallel.chunks(len(dense), _SCORING_BATCH):
            found[batch] = (
                _dense_units(layers, torch.from_numpy(dense[batch]).to(DEVICE).double()).cpu().numpy()
            )
    return found


def margins(cnn: Cnn, dense: Floats) -> Floats:
    """The log-odds that the two-class softmax gives to fraud."""
    _, forward = assembled(cnn, dense.shape[1], training=False)
    with one_thread(), torch.inference_mode():
        rows = torch.from_numpy(dense).to(DEVICE)
        both = torch.cat([forward(rows[batch]) for batch in parallel.chunks(len(rows), _SCORING_BATCH)])
        return (both[:, 1] - both[:, 0]).cpu().numpy()
