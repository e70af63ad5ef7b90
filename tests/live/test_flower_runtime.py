import numpy as np
import pytest

import fedfraud
from superlink import superlink
from support import Consortium, payments


@pytest.mark.slow
def test_a_job_on_a_real_superlink_gives_our_grids_model(tmp_path):
    # Every round trip costs seconds there, and a category takes the fewest to count.
    tables = [
        payments(400, seed).assign(risk=lambda t: np.where(t.risk > 1, "high", "low"))[
            ["risk", "channel", "fraud"]
        ]
        for seed in range(3)
    ]
    consortium = Consortium(tmp_path, tables)
    (tmp_path / "job.toml").write_text('label = "fraud"\nmodel = "logistic"\nrounds = 2\nvalidation = 0\n')
    with superlink(tmp_path, list(consortium.sites.values())) as run_job:
        printed = run_job(tmp_path / "job.toml", tmp_path / "out")
    assert "The model and its report are in" in printed, printed
    replies = [entry.reply for entry, _ in consortium.sites["bank-a"].audit.verified()]
    assert set(replies) == {"introduction", "offer", "sealed parts", "masked sum", "receipt", "nothing"}
    ours = consortium.train(model="logistic", rounds=2, validation=0).model
    theirs = fedfraud.load(tmp_path / "out" / "model.fedfraud").model
    assert theirs.model_copy(update={"job_id": ours.job_id, "trained": ours.trained}).pack() == ours.pack()
    assert ours.predictor.parameters[:-1].any()
