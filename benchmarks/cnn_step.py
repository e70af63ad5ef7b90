"""One training step of the CNN in our form, and with `Conv1d`, on one thread and ULB's 30 inputs."""

import torch
from torch import nn

from fedfraud_common.predictors import cnn_torch
from fedfraud_common.predictors.cnn import layer_shapes
from fedfraud_common.predictors.layers import initial_parameters
from fedfraud_common.predictors.torch_runtime import layers_of
from harness import median_seconds

torch.set_num_threads(1)
layers = layers_of(initial_parameters(layer_shapes(30), 0), layer_shapes(30), training=True)
plain = nn.Sequential(
    nn.Unflatten(1, (1, 30)),
    nn.ConstantPad1d((0, 2), 0),
    *(nn.Conv1d(1, 32, 3, padding=1), nn.MaxPool1d(2), nn.ReLU()),
    *(nn.Conv1d(32, 64, 3, padding=1), nn.MaxPool1d(2), nn.ReLU()),
    *(nn.Flatten(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 2)),
)
for batch in (80, 256):
    rows = torch.randn(batch, 30)
    ours = median_seconds(lambda rows=rows: cnn_torch.logits(layers, rows).sum().backward(), 200)
    theirs = median_seconds(lambda rows=rows: plain(rows).sum().backward(), 200)
    print(f"{batch} rows: {ours * 1e3:.2f} ms against {theirs * 1e3:.2f} ms, ratio {theirs / ours:.2f}")
