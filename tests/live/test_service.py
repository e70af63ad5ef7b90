"""The scoring service, as a real process."""

import json
import ssl
import threading

import numpy as np
import pytest

import fedfraud
from fedfraud.scoring.serving.records import RecordScorer
from fedfraud_server.service.folder import CoordinatorFolder
from serving import as_records, metric, serving
from support import QUICK, eventually, payments, run

TABLE = payments(200, 1)
RECORDS = as_records(TABLE)
TOKEN = "a-token-of-sufficient-length"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    fedfraud.simulate(payments(), "fraud", trees=24).model.save(folder / "live")
    fedfraud.simulate(payments(), "fraud", model="logistic").model.save(folder / "new")
    return folder


def test_http_scores_and_reasons_equal_pythons(client, folder):
    expected = fedfraud.load(folder / "live").score(TABLE, reasons=2)
    results = client.post("/score", json={"records": RECORDS, "reasons": 2}).json()["results"]
    assert [[r["score"], r["alert"]] for r in results] == expected[["score", "alert"]].to_numpy().tolist()
    assert [r["reasons"][0]["column"] if r["reasons"] else "" for r in results] == expected.reason_1.fillna(
        ""
    ).tolist()
    assert all(
        reason["value"] == record[reason["column"]]
        for r, record in zip(results, RECORDS, strict=True)
        for reason in r["reasons"]
    )
    loosely = {name.upper(): None if value is None else str(value) for name, value in RECORDS[0].items()}
    assert client.post("/score", json={"records": [loosely]}).json() == {
        "results": [{"score": expected.score[0], "alert": expected.alert[0]}]
    }


@pytest.mark.parametrize("model", QUICK)
def test_every_table_model_can_be_served(model):
    detector = fedfraud.simulate(payments(900), "fraud", sites=1, model=model, **QUICK[model]).model
    served = [RecordScorer(detector.model).score([record])[0]["score"] for record in RECORDS[:30]]
    np.testing.assert_allclose(served, detector.score(TABLE[:30]).score, rtol=1e-5)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("amount", "secret-4111"),
        ("amount", 1e300),
        ("amount", [1]),
        ("time", "03/04/2026"),
        ("time", 5),
        ("channel", {}),
        ("risk", ...),
    ],
)
def test_a_bad_record_gets_a_4xx_that_names_the_field_and_is_not_logged(client, folder, field, value):
    record = {name: cell for name, cell in (RECORDS[0] | {field: value}).items() if cell is not ...}
    response = client.post("/score", json={"records": [RECORDS[1], record]})
    assert (response.status_code, response.json()["record"], response.json()["field"]) == (422, 1, field)
    assert "secret" not in response.text + (folder / "service.log").read_text()


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 400),
        (b"[" * 10**5, 400),
        (b"[]", 422),
        (b'{"records": [3]}', 422),
        (b'{"records": [], "reasons": 99}', 422),
        (b" " * (2**23 + 1), 413),
        (json.dumps({"records": [{}] * 10_001}), 413),
        (b'{"records": [], "x": NaN}'.ljust(2**16), 400),
        (b'{"records": [], "x": "\xff"}'.ljust(2**16), 400),
    ],
    ids=range(9),
)
def test_a_bad_body_is_refused(client, body, status):
    assert client.post("/score", content=body).status_code == status


def test_a_large_body_gets_the_scores_of_a_small_one(client):
    body = json.dumps({"records": RECORDS[:5], "reasons": 2})
    small, large = (client.post("/score", content=each).json() for each in (body, body.ljust(2**16)))
    assert small == large and len(small["results"]) == 5


def test_openapi_and_metrics(client):
    request = client.get("/openapi.json").json()["paths"]["/score"]["post"]["requestBody"]["content"][
        "application/json"
    ]
    record = request["schema"]["properties"]["records"]["items"]
    assert (
        set(record["required"]) == set(TABLE) - {"fraud"}
        and record["properties"]["time"]["format"] == "date-time"
    )

    before = metric(client, "fedfraud_records_total")
    client.post("/score", json={"records": RECORDS[:3]})
    assert metric(client, "fedfraud_records_total") == before + 3


def test_a_switch_and_a_switch_back_drop_no_request(client, folder):
    old, new = (fedfraud.load(folder / name).score(TABLE[:1]).score[0] for name in ("live", "new"))
    seen, stop = [], threading.Event()

    def load():
        while not stop.wait(0.002):
            seen.append(client.post("/score", json={"records": RECORDS[:1]}).json()["results"][0]["score"])

    (thread := threading.Thread(target=load)).start()
    try:
        assert "not a fedfraud model" in run("switch", folder / "live", folder / "service.log", ok=False)
        for order, score in ((folder / "new", new), ("--back", old)):
            run("switch", folder / "live", order)
            eventually(lambda score=score: seen[-1] == score)
        assert thread.is_alive()
    finally:
        stop.set()
        thread.join()
    assert set(seen) == {old, new}
    assert "no earlier model" in run("switch", folder / "live", "--back", ok=False)


def test_another_address_needs_a_token_and_tls_works(folder):
    assert "--token-file" in run("serve", folder / "new", "--host", "0.0.0.0", ok=False)
    keys = CoordinatorFolder.create(folder / "keys", "127.0.0.1:1").path
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.load_verify_locations(keys / "authority.pem")
    tls = ("--tls-certificate", keys / "server.pem", "--tls-key", keys / "server.key")
    with serving(folder / "new", *tls, scheme="https", verify=trust, FEDFRAUD_TOKEN=TOKEN) as client:
        for token, status in ((TOKEN, 200), (TOKEN[:-1], 401)):
            headers = {"Authorization": f"Bearer {token}"}
            assert client.post("/score", json={"records": RECORDS[:1]}, headers=headers).status_code == status
            assert client.get("/metrics", headers=headers).status_code == status
