"""What a dry run reports, and what the coordinator learns from comparing the sites."""

import numpy as np
import pandas as pd
import pytest

from fedfraud_client.gate import Gate
from fedfraud_client.transport.app import client_app
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import make_job
from fedfraud_common.protocol import flower
from fedfraud_common.protocol.comparisons import CompareScales, PlaceScales
from fedfraud_common.protocol.questions import CountHolders, CountRows, SplitRows
from fedfraud_server.grids.in_process import InProcessGrid
from fedfraud_server.preparation.column_agreement import agree_columns
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.secagg.federation import Federation
from fedfraud_server.secagg.preflight import dry_run
from support import Consortium, payments

A, B, C = (payments(400, seed) for seed in range(3))
IN_CENTS = C.assign(amount=C.amount * 100)


def grid_of(consortium):
    gates = {flower.node_id(name): Gate(site) for name, site in consortium.sites.items()}
    return InProcessGrid(client_app(lambda context: gates[context.node_id]), gates)


def findings(consortium, **settings):
    nodes, progress = {name: flower.node_id(name) for name in consortium.sites}, Progress()
    with grid_of(consortium) as grid:
        problems = dry_run(grid, make_job({"label": "fraud", **settings}), consortium.roster, nodes, progress)
    return problems, progress.warnings


@pytest.mark.parametrize(
    ("third", "words"),
    [
        (C.assign(amount=C.amount * 3), None),
        (IN_CENTS, "'amount' differs at 1 of 3 sites"),
        (C.assign(amount=C.amount / 100), "'amount' differs at 1 of 3 sites"),
        (C.assign(amount=-C.amount), "'amount' has the opposite sign at 1 of 3 sites"),
    ],
)
def test_units_and_signs_are_compared_and_nothing_is_pinned(tmp_path, caplog, third, words):
    consortium = Consortium(tmp_path, [A, B, third])
    problems, warnings = findings(consortium)
    assert not problems and [words in warning for warning in warnings] == [True] * bool(words)
    logged = [record.name for record in caplog.records if record.levelname == "WARNING"]
    assert logged == ["fedfraud.site.bank-c"] * bool(words)
    assert not [*tmp_path.glob("*/jobs/*"), *tmp_path.glob("*/pinned.toml"), *tmp_path.glob("*/roster.toml")]


def test_a_site_that_approves_each_job_adds_nothing(tmp_path):
    assert findings(Consortium(tmp_path, [A, B, IN_CENTS], approve="each")) == ([], [])


def test_a_label_delay_that_leaves_no_rows_is_reported(tmp_path):
    consortium = Consortium(tmp_path, [A, B, C[C.time > "2026-03-10"]])
    assert findings(consortium, time="time", label_delay=7) == ([], [])
    assert "no rows to train on at 1 of 3 sites" in findings(consortium, time="time", label_delay=30)[1][0]
    assert "no rows to train on at any site" in findings(consortium, time="time", label_delay=100)[0][0]


@pytest.mark.parametrize("placeholder", ["9999-12-31", "2030-01-01"])
def test_placeholder_dates_cannot_switch_the_delay_off(tmp_path, caplog, placeholder):
    late = C.assign(time=np.where(C.index < 30, f"{placeholder} 00:00:00", C.time.astype(str)))
    (problem,), _ = findings(Consortium(tmp_path, [A, B, late]), time="time", label_delay=7)
    assert problem.startswith("bank-c") and f"30 times from {placeholder} on" in caplog.text


def opened(grid, consortium):
    job = make_job({"label": "fraud"})
    federation = Federation(grid, "dry-run", job, consortium.roster, Progress(), dry_run=True)
    federation.use_columns(
        agree_columns(job, {name: each.columns for name, each in federation.offers().items()})
    )
    return federation


def test_the_coordinator_can_neither_read_nor_steer_the_comparison(tmp_path):
    consortium = Consortium(tmp_path, [A, B, IN_CENTS])
    with grid_of(consortium) as grid:
        for nudge, votes in ((0, 1), (1, 0)):
            federation = opened(grid, consortium)
            places = federation.sum(PlaceScales(columns=3))["places"]
            assert (
                len(np.unique(places)) == places.size
                and pd.Series(places.ravel() % 4).value_counts().min() > 20
            )
            places[:, 20] += nudge
            assert federation.sum(CompareScales(places=places))["differs"].sum() == votes


def test_a_dry_run_gets_no_other_sum(tmp_path):
    consortium = Consortium(tmp_path, [A, B, C])
    with grid_of(consortium) as grid:
        for question in (CountRows(), CountHolders()):
            with pytest.raises(FedfraudError, match="could not understand"):
                opened(grid, consortium).sum(question)
        (federation := opened(grid, consortium)).tell(SplitRows(share=0.5))
        with pytest.raises(FedfraudError, match="could not understand"):
            federation.sum(PlaceScales(columns=3))
