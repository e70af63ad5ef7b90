"""A round of descent against torch's own optimizers."""

import pytest
import torch

from fedfraud_client.training.trainers.descent import Descent
from fedfraud_common.job import make_job


@pytest.mark.parametrize(("name", "oracle"), [("sgd", torch.optim.SGD), ("adam", torch.optim.Adam)])
def test_steps_equal_torchs_even_for_a_layer_that_some_steps_leave_out(name, oracle):
    settings = {"optimizer": name, "learning_rate": 0.05, "weight_decay": 0.01, "max_gradient": 0.5}
    start = torch.randn(2, 6, generator=torch.Generator().manual_seed(0))
    ours, theirs = ([row.clone().requires_grad_() for row in start] for _ in range(2))
    descent = Descent(make_job({"label": "y", "model": "cnn", **settings}), ours, proximal=0)
    optimizer = oracle(theirs, lr=0.05, weight_decay=0.01)

    def loss(layers, step):
        return sum((layer - step).square().sum() for layer in layers[: 1 + step % 2])

    for step in range(7):
        descent.step(loss(ours, step))
        optimizer.zero_grad()
        loss(theirs, step).backward()
        torch.nn.utils.clip_grad_norm_(theirs, 0.5)
        optimizer.step()
    assert not torch.allclose(torch.stack(ours), start, atol=0.01)
    torch.testing.assert_close(torch.stack(ours), torch.stack(theirs))
