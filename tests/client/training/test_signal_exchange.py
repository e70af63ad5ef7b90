"""Sharing signals between real site folders: what they get, and what the coordinator does not."""

import secrets

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedfraud_client.data.key_hashes import hash_keys
from fedfraud_client.gate import Gate
from fedfraud_client.key_epoch import Epoch
from fedfraud_client.transport.app import client_app
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind
from fedfraud_common.features.signals import SIGNALS_FILE, KeyHasher, SignalTable, as_date
from fedfraud_common.job import make_job
from fedfraud_common.protocol import flower, signal_sums
from fedfraud_common.protocol.questions import CountRows
from fedfraud_common.protocol.signal_sums import SignalTotal
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.secagg import preflight
from fedfraud_server.secagg.federation import Federation
from fedfraud_server.training import Task, refresh_signals
from payment_support import RAW_JOB, START, by_card, raw_payments
from support import Consortium, RecordingGrid

PAYMENTS = raw_payments(6000)


def banks(root, table=PAYMENTS, **options):
    root.mkdir(exist_ok=True)
    return Consortium(root, by_card(table), **{"allow": ["signals"]} | options)


def grid_of(consortium):
    gates = {flower.node_id(name): Gate(site) for name, site in consortium.sites.items()}
    return RecordingGrid(client_app(lambda context: gates[context.node_id]), gates)


def refresh(consortium, **changes):
    job = make_job(RAW_JOB | changes).refresh()
    with grid_of(consortium) as grid:
        refresh_signals(grid, Task(secrets.token_hex(8), job, consortium.roster, Progress()))
    return tables_of(consortium)


def tables_of(consortium):
    return [SignalTable.load(site.path / SIGNALS_FILE) for site in consortium.sites.values()]


def entries(table):
    return dict(zip(zip(table.keys, table.days, strict=True), table.frauds, strict=True))


def grouped(payments, table):
    """A plain group-by on the pooled frauds, under the table's hash."""
    frauds, found = payments[payments.fraud == 1], {}
    for column in table.columns:
        hashed = KeyHasher(table.secret.tobytes(), column)
        for (key, day), count in frauds.groupby([column, frauds.time.dt.date]).size().items():
            found[hashed(hash_keys(pa.array([key])))[0], (day - as_date(0)).days] = count
    return found


@pytest.fixture
def told(monkeypatch):
    """The totals that the coordinator hands back."""
    totals, tell = [], Federation.tell

    def noting(federation, fact):
        totals.extend([fact.padded] if isinstance(fact, SignalTotal) else [])
        tell(federation, fact)

    monkeypatch.setattr(Federation, "tell", noting)
    return totals


@settings(max_examples=6)
@given(st.integers(0, 1000), st.sampled_from([0, 0.01, 0.3, 1]))
def test_every_sites_table_is_a_group_by_on_the_pooled_frauds(tmp_path_factory, seed, share):
    """The second key has the first one's values, and gaps. Some labels are blank."""
    table, random = raw_payments(1500, seed, days=20), np.random.default_rng(seed)
    table["device_id"] = (
        table.shop_id.sample(frac=1, random_state=seed).where(random.random(1500) < 0.9).array
    )
    table["fraud"] = pd.array(random.random(1500) < share, "Int8")
    table.loc[random.random(1500) < 0.1, "fraud"] = None
    for found in refresh(banks(tmp_path_factory.mktemp("banks"), table), signals=["shop_id", "device_id"]):
        assert entries(found) == grouped(table, found)


def test_a_sum_in_several_parts_gives_the_same_table(tmp_path, monkeypatch, told):
    monkeypatch.setattr(signal_sums, "_PART_WORDS", 2001)
    found, *_ = refresh(banks(tmp_path))
    assert len(told) > 2 and entries(found) == grouped(PAYMENTS, found)


@settings(max_examples=3)
@given(st.integers(1, 1000))
def test_no_legitimate_payment_changes_what_leaves_a_site(tmp_path_factory, seed):
    others = raw_payments(2000, seed, days=90).assign(fraud=0)
    left, hide = [], Epoch.hide

    def noting(epoch, words, *rest):
        left[-1].append(words.tobytes())
        return hide(epoch, words, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Epoch, "hide", noting)
        for table in (PAYMENTS, pd.concat([others, PAYMENTS[PAYMENTS.fraud == 1]])):
            left.append([])
            refresh(banks(tmp_path_factory.mktemp("banks"), table), train_days=5)
    assert len(left[0]) == 9 and sorted(left[0]) == sorted(left[1])


def test_the_coordinator_sees_only_noise_and_another_pad_when_a_fraud_changes(tmp_path, told):
    one_less = PAYMENTS.drop(PAYMENTS.fraud.idxmax())
    first, second = (
        refresh(banks(tmp_path / str(n), table))[0] for n, table in enumerate([PAYMENTS, one_less])
    )
    length = min(map(len, told))
    for words in (told[0], told[1], told[0][:length] - told[1][:length]):
        assert len(np.unique(words)) == len(words)  # Without the pad, most would be 0.
        assert np.unpackbits(words.view(np.uint8)).reshape(-1, 64).mean(axis=0) == pytest.approx(
            0.5, abs=0.04
        )
    assert not np.isin(first.keys, second.keys).any()


def test_training_shares_signals_and_sends_the_coordinator_no_key(tmp_path):
    consortium = banks(tmp_path)
    model = consortium.train(**RAW_JOB).model
    table, *_ = tables_of(consortium)
    assert entries(table) == grouped(PAYMENTS, table) and "shop_id_frauds_7_days" in model.encoder.kinds
    seen = model.pack() + b"".join(
        part
        for exchange in consortium.grid.exchanges
        for message in exchange
        for part in flower.parts_of(message)
    )
    plain = hash_keys(pa.array(list(PAYMENTS.shop_id.unique())))
    telling = [table.secret, *table.keys[:20], *plain[:20]]
    assert (
        not any(each.tobytes() in seen for each in telling)
        and table.secret.tobytes().hex().encode() not in seen
    )
    asked = [entry.asked for entry, _ in consortium.sites["bank-a"].audit.verified()]
    assert sum("SumSignals" in each for each in asked) == 1


def test_a_window_shares_no_fraud_that_it_cannot_use(tmp_path):
    table = raw_payments(3000, days=200)
    consortium = banks(tmp_path, table)
    for window, start in (({"train_from": "2026-05-01"}, "2026-05-01"), ({"train_days": 7}, "2026-07-11")):
        found, *_ = refresh(consortium, **window)
        # A row draws on the 30 days before its two of delay. Where `train_days` end is not known exactly.
        assert (
            32
            <= (pd.Timestamp(start).date() - as_date(found.first_day)).days
            < (80 if "train_days" in window else 36)
        )
        assert entries(found) == grouped(table[table.time.dt.date >= as_date(found.first_day)], found)


def test_nothing_is_shared_unless_every_site_allows_it(tmp_path, told):
    consortium = banks(tmp_path)
    consortium.add("bank-d", PAYMENTS)
    for attempt in (lambda: refresh(consortium), lambda: consortium.train(**RAW_JOB)):
        with pytest.raises(FedfraudError, match=r"bank-d.*--allow signals"):
            attempt()
    assert not told and not list(tmp_path.glob(f"*/{SIGNALS_FILE}"))


def test_a_site_decides_which_columns_are_signals(tmp_path):
    table = PAYMENTS.assign(device_id=PAYMENTS.shop_id, town=PAYMENTS.shop_id.str[:3])
    with pytest.raises(FedfraudError, match="other roles"):
        refresh(banks(tmp_path / "declared", table, signals=["shop_id"]), signals=["device_id"])
    consortium = banks(tmp_path / "pinned", table)
    refresh(consortium)
    refresh(consortium, signals=["shop_id", "device_id"])
    for wider in ({"signals": ["town"]}, {"signals": ["card_id"], "entity": None, "history": False}):
        with pytest.raises(FedfraudError, match="other roles"):
            refresh(consortium, **wider)


def test_an_altered_total_or_a_trial_of_other_signals_leaves_the_table_in_use(tmp_path, monkeypatch):
    consortium = banks(tmp_path, PAYMENTS.assign(device_id=PAYMENTS.shop_id))
    before = [table.pack() for table in refresh(consortium)]
    consortium.train(**RAW_JOB | {"signals": ["device_id"], "trees": 1})
    tell = Federation.tell
    monkeypatch.setattr(
        Federation, "tell", lambda self, fact: tell(self, fact.model_copy(update={"padded": fact.padded + 1}))
    )
    with pytest.raises(FedfraudError, match="cannot read the sum"):
        refresh(consortium, seed=1)
    assert [table.pack() for table in tables_of(consortium)] == before


def test_a_refresh_answers_no_other_question(tmp_path):
    """Its noise follows the frauds alone, so it would not hide a change in the other rows."""
    consortium = banks(tmp_path)
    with grid_of(consortium) as grid:
        federation = Federation(grid, "refresh", make_job(RAW_JOB).refresh(), consortium.roster, Progress())
        federation.use_columns({"fraud": Kind.LABEL, "time": Kind.TIME})
        with pytest.raises(FedfraudError, match="could not understand"):
            federation.sum(CountRows())


def test_a_stale_export_is_named_by_the_dry_run_and_warned_of_by_the_job(tmp_path):
    def dry_run(**window):
        progress, nodes = Progress(), {name: flower.node_id(name) for name in consortium.sites}
        with grid_of(consortium) as grid:
            problems = preflight.dry_run(grid, make_job(RAW_JOB | window), consortium.roster, nodes, progress)
        return [[line.partition(":")[0] for line in lines] for lines in (problems, progress.warnings)]

    consortium = banks(tmp_path)
    consortium.add("bank-d", PAYMENTS[PAYMENTS.time < START + pd.Timedelta(days=30)], allow=["signals"])
    assert dry_run(train_days=14) == dry_run(train_until="2026-02-20") == [["bank-d"], []]
    assert dry_run() == [[], ["bank-d"]]
    assert dry_run(train_until="2026-01-31") == [[], []]
    assert dry_run(train_until="2026-06-01") == [list(consortium.sites), []]
    assert "At 1 of 4 sites the export ends" in consortium.train(**RAW_JOB, trees=1).summary.warnings[0]
