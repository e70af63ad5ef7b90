"""Where torch computes, and how flat parameters become its tensors."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fedfraud_common.arrays import Floats
from fedfraud_common.predictors.layers import Shapes, split_layers

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
if DEVICE.type == "cuda":
    # By default cuDNN rounds a convolution's inputs to 10 bits, and may add in a different order each time.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True

_CALLERS_THREADS = torch.get_num_threads()
_state = threading.local()


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep torch to the calling thread.

    Our layers are too small to split well, so cores go to whole sites or whole chunks of rows. It also
    makes a model independent of how many cores trained it.
    """
    depth = getattr(_state, "depth", 0)
    _state.depth = depth + 1
    torch.get_num_threads()  # A new thread's first call resets its count, so it must come before ours.
    torch.set_num_threads(1)
    try:
        yield
    finally:
        _state.depth = depth
        if not depth:
            torch.set_num_threads(_CALLERS_THREADS)


def layers_of(parameters: Floats, shapes: Shapes, *, training: bool = False) -> list[torch.Tensor]:
    """For training they are copies, which a step may change."""
    layers = [torch.from_numpy(layer).to(DEVICE) for layer in split_layers(parameters, shapes)]
    return [layer.clone().requires_grad_() for layer in layers] if training else layers
