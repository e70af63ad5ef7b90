"""A researcher's own torch module, in place of the CNN's layers.

No code travels in a message or a model file. They hold only the module's name, which means something
in the one process where it was registered. Any other process, such as a real site, refuses it.
"""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from fedfraud_common.arrays import Floats
from fedfraud_common.errors import FedfraudError
from fedfraud_common.predictors.torch_runtime import DEVICE

Builder = Callable[[int], nn.Module]
"""Given the number of inputs, makes a module that turns a batch of rows into two logits a row."""

_BUILDERS: dict[str, Builder] = {}
_PROTOTYPES: dict[str, nn.Module] = {}


def register(name: str, builder: Builder) -> None:
    if isinstance(builder, nn.Module) or not callable(builder):
        raise FedfraudError("`module` must be a class or function that takes the number of inputs")
    _BUILDERS[name] = builder
    _PROTOTYPES.pop(name, None)


def _built(name: str, inputs: int, seed: int) -> nn.Module:
    if name not in _BUILDERS:
        raise FedfraudError(
            "this model's layers are a researcher's own; open it with fedfraud.load(path, module=...)"
        )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        module = _BUILDERS[name](inputs).eval()
    if list(module.buffers()):
        raise FedfraudError("`module` has buffers, which are not averaged; use LayerNorm for BatchNorm")
    if (shape := tuple(module(torch.zeros(3, inputs)).shape)) != (3, 2):
        raise FedfraudError(f"`module` must give two logits a row, and for three rows it gave {shape}")
    _PROTOTYPES[name] = module
    return module


def initial_parameters(name: str, inputs: int, seed: int) -> Floats:
    return nn.utils.parameters_to_vector(_built(name, inputs, seed).parameters()).detach().numpy()


def instance(name: str, inputs: int, parameters: Floats) -> nn.Module:
    """A copy of its own for each caller, since sites train side by side."""
    module = copy.deepcopy(_PROTOTYPES[name] if name in _PROTOTYPES else _built(name, inputs, 0)).to(DEVICE)
    layers: list[Tensor] = list(module.parameters())
    if sum(layer.numel() for layer in layers) != len(parameters):
        raise FedfraudError("`module` has another number of parameters than the one that was trained")
    nn.utils.vector_to_parameters(torch.tensor(parameters, device=DEVICE), layers)
    return module
