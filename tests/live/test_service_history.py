"""Raw payments through real services, on both stores."""

import re
import shutil
import signal
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import fedfraud
from fedfraud.scoring.decision_log import read_decisions
from fedfraud.scoring.serving.enrichment import Sources
from fedfraud.scoring.serving.live_model import LiveModel
from fedfraud.scoring.serving.switching import switch, switch_back
from fedfraud_client.data.key_hashes import hash_texts
from fedfraud_common.features.signals import SignalTable
from payment_support import RAW_JOB, START, raw_payments
from redis_server import RedisServer
from serving import as_records, metric, serving
from support import eventually

TEST_WEEK = START + pd.Timedelta(days=53)
TABLE = raw_payments(6000)
PAST, WEEK = TABLE[TABLE.time < TEST_WEEK], TABLE[TABLE.time >= TEST_WEEK].drop(columns="fraud")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, job = tmp_path_factory.mktemp("history"), RAW_JOB | {"sites": 3, "trees": 24}
    fedfraud.simulate(PAST, out=folder, **job)
    job |= {"signals": [], "ignore": ["shop_id"]}
    fedfraud.simulate(PAST, **job).model.save(folder / "history")
    fedfraud.simulate(PAST, **job | {"history": False}).model.save(folder / "plain")
    PAST.to_csv(folder / "past.csv", index=False)
    return folder


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def service(folder, *options):
    return serving(folder / "model.fedfraud", "--signals", folder / "signals.fedfraud", *options)


def file_scores(folder, table, model="model.fedfraud", **options):
    signals = {"signals": folder / "signals.fedfraud"} if model == "model.fedfraud" else {}
    return fedfraud.load(folder / model).score(table, past=folder / "past.csv", **signals, **options)


def post(client, record, **more):
    return client.post("/score", json={"records": [record], **more})


@pytest.mark.parametrize("store", ["embedded", "redis"])
def test_a_replayed_week_gets_the_scores_of_a_file(folder, store):
    """Payment by payment, with repeats, late arrivals, and a kill -9. On Redis, two services take turns."""
    random, records = np.random.default_rng(1), as_records(WEEK)
    sent = np.r_[np.arange(len(WEEK)), random.choice(len(WEEK), 40)]
    sent = sent[np.argsort(sent + 150 * (random.random(len(sent)) < 0.03), kind="stable")]
    found = []
    with ExitStack() as stack:
        state = ["--state", stack.enter_context(RedisServer(folder)).url] if store == "redis" else []
        clients = [stack.enter_context(service(folder, *state, "--past", folder / "past.csv"))]
        for step, row in enumerate(sent):
            if step == len(sent) // 3 and state:
                clients.append(stack.enter_context(service(folder, *state)))
            if step == len(sent) // 2:
                clients[0].process.kill()
                clients[0].process.wait()
                clients[0] = stack.enter_context(service(folder, *state))
            found += post(clients[step % len(clients)], records[row]).json()["results"]

    assert [result["id"] for result in found] == WEEK.payment_id.iloc[sent].tolist()
    expected = file_scores(folder, WEEK).score.to_numpy()[sent]
    cards, overtook = WEEK.card_id.to_numpy(), 0
    for step, row in enumerate(sent):  # One that overtook a payment of its card could not have seen it.
        if not set(np.flatnonzero(cards[:row] == cards[row])) <= set(sent[:step]):
            arrived = np.unique(sent[: step + 1])
            expected[step] = file_scores(folder, WEEK.iloc[arrived]).score.iloc[arrived.searchsorted(row)]
            overtook += 1
    np.testing.assert_allclose([result["score"] for result in found], expected, rtol=1e-6)
    assert 0 < overtook < len(sent) / 10 and len(set(expected)) > 50

    stored = b"".join(
        path.read_bytes()
        for path in folder.rglob("*")
        if path.match("history.sqlite*") or path.match("*.aof")
    )
    assert len(stored) > 20 * len(WEEK)
    for card in set(cards):
        plain = int(hash_texts([card])[0])
        assert not any(
            form in stored for form in (card.encode(), plain.to_bytes(8), plain.to_bytes(8, "little"))
        )


def test_a_store_that_is_down_frozen_or_emptied_gives_503_and_the_service_recovers(folder):
    (record,), expected = as_records(WEEK[:1]), file_scores(folder, WEEK[:1]).score.iloc[0]
    with (
        RedisServer(folder) as redis,
        service(folder, "--state", redis.url, "--past", folder / "past.csv") as client,
    ):

        def statuses():
            return post(client, record).status_code, client.get("/health").status_code

        redis.signal(signal.SIGSTOP)
        assert post(client, record).status_code == 503
        redis.kill()
        assert statuses() == (503, 503)
        redis.start(durable=False)
        assert statuses() == (503, 503)
        redis.kill()
        redis.start()
        assert statuses() == (200, 200)
        assert post(client, record).json()["results"][0]["score"] == pytest.approx(expected)
    assert record["card_id"] not in (folder / "service.log").read_text()


def test_signals_reasons_shadow_and_the_decision_log(folder):
    path, records = folder / "signals.fedfraud", as_records(WEEK)
    with service(folder, "--past", folder / "past.csv", "--decision-log", folder / "decisions") as client:
        switch(folder / "model.fedfraud", folder / "history", shadow=True)
        eventually(lambda: "shadow" in client.get("/health").json())
        results = client.post("/score", json={"records": records, "reasons": 1}).json()["results"]
        ours, theirs = file_scores(folder, WEEK, reasons=1), file_scores(folder, WEEK, "history")
        reasons = [result["reasons"][0]["column"] if result["reasons"] else "" for result in results]
        assert reasons == ours.reason_1.fillna("").tolist() and any("the card's" in text for text in reasons)

        eventually(lambda: metric(client, "fedfraud_shadow_records_total") == len(WEEK))
        difference = metric(client, "fedfraud_shadow_score_difference_total")
        assert difference == pytest.approx((ours.score - theirs.score).abs().sum())
        logged = read_decisions(folder / "decisions")
        assert logged["id"].to_pylist() == WEEK.payment_id.tolist()
        assert logged["score"].to_pylist() == pytest.approx(ours.score.tolist())

        assert post(client, records[0] | {"card_id": None}).is_success
        assert metric(client, "fedfraud_field_gaps_total", field="card_id") == 1
        for field, value in (("card_id", [1]), ("time", "1899-12-31"), ("payment_id", {})):
            assert post(client, records[0] | {field: value}).json()["field"] == field

        table, none = SignalTable.load(path), dict.fromkeys(("keys", "days", "frauds"), np.empty(0, np.int64))
        emptied = table.model_copy(update=none | {"made": table.made - timedelta(3)})
        unflagged = fedfraud.load(folder / "model.fedfraud").score(WEEK, past=PAST, signals=emptied)
        record = records[np.argmax(ours.score - unflagged.score)]
        before = post(client, record).json()["results"][0]["score"]
        path.write_bytes(path.read_bytes()[:-9])
        eventually(lambda: client.get("/health").json().get("failing") == ["signals"])
        assert post(client, record).json()["results"][0]["score"] == before

        emptied.save(path)
        eventually(lambda: post(client, record).json()["results"][0]["score"] < before)
        ages = (
            client.get("/health").json()["signals"]["age_seconds"],
            metric(client, "fedfraud_signals_age_seconds"),
        )
        assert ages == pytest.approx([3 * 86400] * 2, abs=900)


def test_a_model_is_not_served_without_what_it_needs(folder):
    model, signals = folder / "model.fedfraud", folder / "signals.fedfraud"
    with pytest.raises(fedfraud.FedfraudError, match="--signals"):
        LiveModel(model, Sources(no_past=True))
    with pytest.raises(fedfraud.FedfraudError, match="--past FILE, or with --no-past"):
        LiveModel(model, Sources(signals=signals))
    LiveModel(model, Sources(no_past=True, signals=signals))

    live = LiveModel(folder / "plain")
    with pytest.raises(fedfraud.FedfraudError, match="'card_id'"):
        switch(folder / "plain", folder / "history")
    forced = switch(folder / "plain", folder / "history", force=True)
    live.follow()
    assert live.current.version != forced and "--past" in live.troubles["order"]


def test_history_has_no_hole_after_a_spell_with_a_model_that_needs_none(folder):
    records = as_records(WEEK)
    with serving(folder / "history", "--past", folder / "past.csv") as client:
        version = switch(folder / "history", folder / "plain", force=True)
        eventually(lambda: client.get("/health").json()["model"] == version)
        cardless = {name: cell for name, cell in records[0].items() if name != "card_id"}
        assert client.post("/score", json={"records": [cardless, *records[:300]]}).is_success
        version = switch_back(folder / "history")
        eventually(lambda: client.get("/health").json()["model"] == version)
        results = client.post("/score", json={"records": records[300:]}).json()["results"]
    expected = file_scores(folder, WEEK, "history").score[300:]
    np.testing.assert_allclose([result["score"] for result in results], expected, rtol=1e-6)


def test_the_banks_compose_file_serves_raw_payments_from_its_store(folder):
    """Its own commands and settings, with each mount a folder here and each address loopback."""
    services = yaml.safe_load((Path(__file__).parents[2] / "deploy/bank/compose.yml").read_text())["services"]
    (folder / "model.fedfraud").rename(folder / "live.fedfraud")
    store = RedisServer(folder, [word.replace("/data", str(folder)) for word in services["store"]["command"]])
    given = {
        "FEDFRAUD_TOKEN": "a-token-of-sufficient-length",
        "FEDFRAUD_STATE_KEY": "a-key-of-sufficient-length",
        "PAST": "/models/past.csv",
        "SIGNALS": "/models/signals.fedfraud",
        "STATE": store.url,
    }

    def local(text):
        text = re.sub(r"\$\{(\w+):-(.*?)\}", lambda found: given.get(found[1], found[2]), text)
        return text.replace("/models", str(folder)).replace("0.0.0.0", "127.0.0.1")

    _, model, *options = map(local, services["scoring"]["command"])
    del options[options.index("--port") : options.index("--port") + 2]
    settings = {
        name: local(text) for name, text in services["scoring"]["environment"].items() if "FEDFRAUD" in name
    }
    with store, serving(Path(model), *options, **settings) as client:
        client.headers["Authorization"] = f"Bearer {given['FEDFRAUD_TOKEN']}"
        (result,) = post(client, as_records(WEEK[:1])[0]).json()["results"]
    past, signals = folder / "past.csv", folder / "signals.fedfraud"
    assert result["score"] == pytest.approx(
        fedfraud.load(model).score(WEEK[:1], past=past, signals=signals).score.iloc[0]
    )
    assert not (folder / "live.fedfraud.state").exists()  # The folder of models is read-only there.
