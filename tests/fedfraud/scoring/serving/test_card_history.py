from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fedfraud import FedfraudError
from fedfraud.scoring.serving import card_history
from fedfraud.scoring.serving.card_history import LATE_SECONDS, CardHistory
from fedfraud.scoring.serving.stores import StoreError, open_store
from fedfraud_common.features.history import MEMORY_SECONDS, Payments
from fedfraud_common.features.recipe import Recipe
from redis_server import RedisServer

RECIPE = Recipe(time="time", entity="card", amount="amount", signals=("shop",))
DAY, START, SECRET = 86400, 1_500_000_000, "a-secret-of-sufficient-length"


@pytest.fixture(params=["embedded", "redis"])
def place(request, tmp_path):
    if request.param == "embedded":
        yield str(tmp_path / "state")
    else:
        with RedisServer(tmp_path) as server:
            yield server.url


def opened(place, past=None):
    history = CardHistory(open_store(place), RECIPE, SECRET)
    if past is not None or not history.is_warm():
        history.warm(past)
    return history


def payments(count, days, cards=12, seed=0):
    """In order of time, with ties, and with gaps in every column."""
    random = np.random.default_rng(seed)

    def gappy(values, gap):
        return np.where(random.random(count) < 0.03, gap, values).astype(values.dtype)

    def hashes(most):
        return gappy(random.integers(1, most + 1, count, np.uint64), 0)

    instants = START + np.sort(random.integers(days * 8, size=count)) * 10800 + random.random(count)
    amounts = gappy(random.lognormal(3, 1, count), np.nan)
    return Payments(hashes(cards), gappy(instants, np.nan), amounts, [hashes(9)], hashes(2**40))


def matrix(columns):
    return np.array(list(columns.values()))


def stored_seconds(history):
    cursor, cards = history._store.scan(0, 10_000)
    seconds = []
    history._update(
        [card for card in cards if card],
        lambda stored: seconds.extend(history._timelines.array(b"".join(stored))["second"]) or stored,
    )
    assert not cursor
    return np.array(seconds)


@pytest.mark.parametrize("seed", range(2))
def test_each_payment_gets_the_history_of_a_table_of_what_has_arrived(place, seed, monkeypatch):
    """With repeats, late arrivals, batches, forgetting, and a restart that is given an export again."""
    monkeypatch.setattr(card_history, "_ROWS_AT_ONCE", 40)
    everything, random = payments(900, 120, seed=seed), np.random.default_rng(seed)
    arrived, live = list(range(300)), np.arange(300, 900)
    repeats = random.choice(live[everything.ids[live] != 0], 60)
    sent = np.r_[live, repeats]
    sent = sent[np.argsort(sent + random.choice([0, 0, 0, 25], len(sent)), kind="stable")]
    history = opened(place, everything.take(np.array(arrived)))
    for number, batch in enumerate(np.split(sent, np.sort(random.choice(len(sent), 200)))):
        if number == 100:
            history = opened(place, everything.take(np.array(arrived)))
        history.forget()
        arrived += [row for row in dict.fromkeys(batch.tolist()) if row not in arrived]
        expected = matrix(RECIPE.history_of(everything.take(np.array(arrived))))
        found = matrix(history.record(everything.take(batch)))
        np.testing.assert_allclose(found, expected[:, [arrived.index(row) for row in batch]], rtol=1e-6)


def one(instant, card=1, id=0, amount=5.0):
    card, id = np.array([card], np.uint64), np.array([id], np.uint64)
    return Payments(card, np.array([float(instant)]), np.array([amount]), [card], id)


def test_an_id_counts_once_even_if_it_comes_again_with_another_time(place):
    history = opened(place)
    assert [history.record(one(START + n, id=7))["payments_last_day"][0] for n in range(3)] == [0, 0, 0]
    assert [history.record(one(START + 9))["payments_last_day"][0] for _ in range(2)] == [1, 1]
    assert history.record(one(START + 10))["payments_last_day"][0] == 3


def test_what_no_window_needs_is_forgotten_and_a_stray_date_wipes_nothing(place):
    history = opened(place, payments(2000, 30, cards=400))
    before = len(stored_seconds(history))
    history.record(one(START + 900 * DAY))
    for _ in range(9):
        history.forget()
    assert len(stored_seconds(history)) == before + 1

    for second in range(101):
        history.record(one(START + 50 * DAY + second))
    for _ in range(9):
        history.forget()
    oldest_needed = START + 50 * DAY - MEMORY_SECONDS - LATE_SECONDS
    assert oldest_needed <= stored_seconds(history).min() < oldest_needed + DAY


def test_writers_that_race_for_one_card_lose_no_payment(place):
    histories = [opened(place) for _ in range(3)]

    def send(number):
        for second in range(60):
            histories[number].record(one(START + second, id=1 + number * 100 + second))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(send, range(3)))
    assert histories[0].record(one(START + 60))["payments_last_hour"][0] == 180


def test_a_store_with_another_key_or_other_columns_is_refused(place):
    opened(place)
    with pytest.raises(FedfraudError, match="another key"):
        CardHistory(open_store(place), RECIPE, SECRET + "!").is_warm()
    with pytest.raises(FedfraudError, match="other columns"):
        CardHistory(open_store(place), Recipe(time="time", entity="card", amount="amount"), SECRET).is_warm()


def test_a_damaged_database_and_a_bad_address_are_named_without_a_password(tmp_path):
    (tmp_path / "history.sqlite").write_text("not a database " * 100)
    with pytest.raises(StoreError, match=str(tmp_path)):
        opened(str(tmp_path))
    with pytest.raises(FedfraudError, match="redis://HOST:PORT"):
        opened("postgres://127.0.0.1")
    with RedisServer(tmp_path) as server, pytest.raises(StoreError, match=server.url) as refusal:
        opened(server.url.replace("//", "//someone:hunter2@"))
    assert "hunter2" not in str(refusal.value)
