"""Callers that stall, send too much, or are not who they should be."""

import json
import os
import select
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import yaml

import fedfraud
from fedfraud.cluster import free_port
from fedfraud_common.limits import MAX_BODY_BYTES, MAX_BYTES_IN_FLIGHT, MAX_HEAD_BYTES
from serving import as_records, serving
from support import cold, eventually, payments, run

RECORDS = as_records(payments(300, 1))
STALLED = b"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    fedfraud.simulate(payments(900), "fraud", model="logistic").model.save(folder / "live")
    return folder


@pytest.fixture
def model(folder):
    return folder / "live"


def connection(client, sent=b""):
    opened = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30)
    opened.sendall(sent)
    return opened


def is_dropped(opened):
    with opened, suppress(ConnectionResetError):
        return opened.recv(1) == b""
    return True


def impatient(*arguments, log, env):
    program = cold("from fedfraud_common import limits; limits.MAX_REQUEST_SECONDS = 1")
    with log.open("ab") as output:
        return subprocess.Popen([*program, *map(str, arguments)], stdout=output, stderr=output, env=env)


def test_silent_and_stalled_connections_are_dropped_and_an_idle_one_that_has_asked_is_kept(model):
    health = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with serving(model, launcher=impatient) as client, connection(client, health) as idle:
        stalled = [connection(client, sent) for sent in (b"", b"\r\n", b"POST /sco", STALLED % 500 + b"{")]
        assert all(map(is_dropped, stalled))
        assert b"200 OK" in idle.recv(1000)
        idle.sendall(health)
        assert b"200 OK" in idle.recv(1000)


def test_a_stalled_body_does_not_hold_up_a_stop(model):
    with serving(model) as client, connection(client, STALLED % 500 + b"{"):
        client.get("/health")
        client.process.terminate()
        assert client.process.wait(12) == 0
    assert "Traceback" not in (model.parent / "service.log").read_text()


def test_endless_headers_are_cut_off(client):
    with connection(client, b"GET /health HTTP/1.1\r\nLong: ") as opened, pytest.raises(ConnectionError):
        for _ in range(1000):
            opened.sendall(b"a" * MAX_HEAD_BYTES)


def test_large_bodies_in_flight_are_bounded_and_single_payments_go_on(client):
    large = json.dumps({"records": RECORDS}).ljust(2**20)

    def status(body):
        return client.post("/score", content=body).status_code

    with ExitStack() as stack:
        unfinished = STALLED % MAX_BODY_BYTES + b" " * (MAX_BODY_BYTES - 1)
        too_many = range(MAX_BYTES_IN_FLIGHT // MAX_BODY_BYTES + 1)
        opened = [stack.enter_context(connection(client, unfinished)) for _ in too_many]
        (refused,), _, _ = select.select(opened, [], [], 15)
        assert refused.recv(12) == b"HTTP/1.1 503"
        assert status(json.dumps({"records": RECORDS[:1]})) == 200
    eventually(lambda: status(large) == 200)


def test_a_body_that_is_too_long_is_refused_before_it_is_sent(client):
    with connection(client, STALLED % (MAX_BODY_BYTES + 1)) as opened:
        assert opened.recv(12) == b"HTTP/1.1 413"
    assert client.post("/score", content=iter([b" " * 2**20] * 9)).status_code == 413


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8080"}, 200),
        ({"Host": "[::1]"}, 200),
        ({"Origin": "http://localhost:3000"}, 200),
        ({"Host": "shop.example"}, 421),
        ({"Host": "127.0.0.1.shop.example"}, 421),
        ({"Host": "["}, 421),
        ({"Origin": "https://shop.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_without_a_token_only_local_names_are_answered(client, headers, status):
    assert client.post("/score", json={"records": RECORDS[:1]}, headers=headers).status_code == status
    assert client.get("/metrics", headers=headers).status_code == status


def test_other_routes_and_methods(client):
    assert [client.get(path).status_code for path in ("/", "/score")] == [404, 405]
    assert client.head("/health").status_code == 200


def test_another_address_needs_tls_or_a_proxy(model):
    environment = os.environ | {"FEDFRAUD_TOKEN": "a-token-of-sufficient-length"}
    assert "--behind-tls-proxy" in run("serve", model, "--host", "0.0.0.0", ok=False, env=environment)


def test_the_compose_files_health_check_takes_no_proxy(client):
    compose = yaml.safe_load((Path(__file__).parents[2] / "deploy" / "bank" / "compose.yml").read_text())
    scoring, nowhere = compose["services"]["scoring"], free_port()

    def is_healthy(port):
        script = scoring["healthcheck"]["test"][-1].replace("8080", str(port))
        proxy = {"http_proxy": f"http://127.0.0.1:{nowhere}"}
        return not subprocess.run([sys.executable, "-c", script], env=proxy, capture_output=True).returncode

    assert is_healthy(client.base_url.port) and not is_healthy(nowhere)
    assert all(port.startswith("127.0.0.1:") for port in scoring["ports"])
