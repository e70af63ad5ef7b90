"""A member that was away gets the signals that it missed, and nobody else can read or forge them."""

from datetime import timedelta

import numpy as np
import pytest

from fedfraud_client.gate import Gate, Refusal
from fedfraud_client.transport.app import client_app
from fedfraud_common.errors import Code, FedfraudError
from fedfraud_common.features.signals import SIGNALS_FILE, SignalTable
from fedfraud_common.job import make_job
from fedfraud_common.protocol import flower
from fedfraud_common.protocol.parcels import MissedSignals
from fedfraud_common.secagg import identity
from fedfraud_common.secagg.roster import Roster
from fedfraud_server.grids.in_process import InProcessGrid
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.service.outbox import Outbox
from fedfraud_server.training import Task, refresh_signals, train
from payment_support import RAW_JOB, by_card, raw_payments
from support import Consortium

JOB = make_job(RAW_JOB | {"trees": 2, "quorum": 3})
PRESENT = ("bank-a", "bank-b", "bank-c")


@pytest.fixture
def four(tmp_path):
    return Consortium(tmp_path, by_card(raw_payments(4000), 4), allow=["signals"], absences=1)


def grid_of(consortium):
    gates = {flower.node_id(name): Gate(site) for name, site in consortium.sites.items()}
    return InProcessGrid(client_app(lambda context: gates[context.node_id]), gates)


def without_d(consortium, work, job, forward, absent=None):
    roster = consortium.roster
    absent = absent or roster.among(["bank-d"])
    with grid_of(consortium) as grid:
        work(grid, Task("one", job, roster.among(PRESENT), Progress(), absent=absent, forward=forward))


def table_at(site):
    return SignalTable.load(site.path / SIGNALS_FILE)


@pytest.mark.parametrize("refresh", [True, False], ids=["refresh", "training"])
def test_a_site_that_returns_gets_the_table_which_the_coordinator_cannot_read(four, tmp_path, refresh):
    outbox, job = Outbox(tmp_path), JOB.refresh() if refresh else JOB
    without_d(four, refresh_signals if refresh else train, job, outbox.put_parcels)
    table, (kept,) = table_at(four.sites["bank-a"]), (tmp_path / "outbox").iterdir()
    assert len(table.keys) > 50 and kept.stat().st_size > 2**16 > len(table.pack())
    assert not any(part.tobytes() in kept.read_bytes() for part in (table.secret, table.keys[:1]))
    with grid_of(four) as grid:
        outbox.catch_up(grid, four.roster, PRESENT, lambda job_id: True)
        assert kept.exists()
        outbox.catch_up(grid, four.roster, four.sites, lambda job_id: True)
    assert table_at(four.sites["bank-d"]).pack() == table.pack() and not kept.exists()


def test_a_parcel_is_for_a_pinned_member_and_is_refused_if_changed_unwanted_or_out_of_date(four):
    refresh, parcels, absent = JOB.refresh(), [], four.sites["bank-d"]
    without_d(four, refresh_signals, refresh, parcels.extend)
    impostor = Roster(keys={"bank-d": identity.public_text(identity.new_key())})
    with pytest.raises(FedfraudError, match="client trust"):
        without_d(four, refresh_signals, refresh, parcels.extend, impostor)
    (parcel,) = parcels

    def hand(site, **changes):
        missed = MissedSignals(roster=four.roster, parcel=parcel.model_copy(update=changes))
        return Gate(site).answer([missed.pack()])

    for changes in (
        {"sender": "bank-b"},
        {"sender": "x"},
        {"is_refresh": False},
        {"sealed": np.flip(parcel.sealed).copy()},
    ):
        assert hand(absent, **changes) == Refusal(Code.FORGED_KEY)
    assert hand(four.sites["bank-b"]) == Refusal(Code.FORGED_KEY)

    table = table_at(four.sites["bank-a"])
    table.model_copy(update={"made": (later := table.made + timedelta(1))}).save(absent.path / SIGNALS_FILE)
    assert hand(absent).kind == "nothing" and table_at(absent).made == later
    (settings := absent.path / "site.toml").write_text(settings.read_text().replace('    "signals",\n', ""))
    assert hand(absent) == Refusal(Code.SIGNALS_NOT_ALLOWED)
