"""Who gets in over real TLS, what a site is told when it cannot, and what a misbehaving one can do."""

import base64
import logging
import queue
import socket
import threading
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from unittest import mock

import grpc
import pytest
from flwr.app import Context, Message, RecordDict

from fedfraud import submission
from fedfraud.cluster import Cluster, free_port
from fedfraud_client.gate import Gate
from fedfraud_client.settings import SiteSettings
from fedfraud_client.transport import diagnostics
from fedfraud_client.transport.app import client_app
from fedfraud_client.transport.connection import Connection
from fedfraud_client.transport.diagnostics import Route
from fedfraud_common.errors import FedfraudError
from fedfraud_common.heartbeat import Heartbeat
from fedfraud_common.job import make_job
from fedfraud_common.protocol import flower, transport
from fedfraud_common.protocol.messages import PROTOCOL_VERSION
from fedfraud_common.secagg import identity
from fedfraud_server.service.certificate_authority import Authority
from fedfraud_server.service.coordinator import Coordinator
from fedfraud_server.service.status import status_of
from proxy import Proxy
from support import eventually, payments

JOIN = f"/{transport.SERVICE}/{transport.JOIN}"
JOB = make_job({"label": "fraud", "model": "logistic", "deadline": 60})


@contextmanager
def running(work, stop):
    errors = []

    def guarded():
        try:
            work()
        except FedfraudError as error:
            errors.append(str(error))

    (thread := threading.Thread(target=guarded)).start()
    try:
        yield errors
    finally:
        stop()
        thread.join()


def connected(site):
    connection = Connection(site)
    return running(connection.run, connection.stop)


def coordinating(cluster):
    coordinator = Coordinator(cluster.folder)
    return running(coordinator.serve, coordinator.stop)


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
    for seed, name in enumerate("abc"):
        payments(500, seed).to_csv(path := tmp_path / f"{name}.csv", index=False)
        cluster.add_site(name, path)
    with coordinating(cluster):
        eventually(lambda: (cluster.folder.path / "heartbeat").exists())
        yield cluster


def present(cluster):
    return [site.name for site in status_of(cluster.folder).sites if site.connected]


def first_message(cluster, key=None, certificate=None):
    pems = (identity.key_to_pem(key), certificate.public_bytes(identity.PEM)) if key else ()
    credentials = grpc.ssl_channel_credentials(cluster.folder.tls_files()[2], *pems)
    with grpc.secure_channel(cluster.folder.settings.address, credentials) as channel:
        try:
            return next(
                channel.stream_stream(JOIN)(
                    iter(()), metadata=[(transport.VERSION_HEADER, str(PROTOCOL_VERSION))], timeout=20
                )
            )
        except grpc.RpcError as error:
            return error.code()


def test_only_an_approved_certificate_gets_in(cluster):
    ours, own, other = cluster.folder.authority(), cluster.sites["a"].key, identity.new_key()
    assert first_message(cluster, own, cluster.folder.members()["a"]) == transport.WELCOME
    assert first_message(cluster) is grpc.StatusCode.UNAVAILABLE
    assert (
        first_message(cluster, own, Authority.create(identity.new_key()).certify_site("a", own.public_key()))
        is grpc.StatusCode.UNAVAILABLE
    )
    assert (
        first_message(cluster, own, ours.certify_site("a", own.public_key(), days=-1))
        is grpc.StatusCode.UNAVAILABLE
    )
    for name in ("a", "stranger", "../members/a"):
        assert (
            first_message(cluster, other, ours.certify_site(name, other.public_key()))
            is grpc.StatusCode.PERMISSION_DENIED
        )


def test_private_keys_are_their_owners_alone_and_a_kit_fits_one_site(cluster):
    assert {path.stat().st_mode & 0o777 for path in cluster.root.glob("*/*.key")} == {0o600}
    with pytest.raises(FedfraudError, match="was made for 'b'"):
        cluster.sites["a"].enrolment.join(cluster.root / "b.kit")


def steps(site, **changes):
    return list(Route(**{**vars(Route.of(site)), **changes}).steps())


def test_each_reason_for_not_connecting_is_told_apart(cluster, monkeypatch):
    site, port = cluster.sites["a"], cluster.folder.settings.address.split(":")[1]
    assert steps(site)[-1] == "the clocks agree"
    expired = (
        cluster.folder.authority()
        .certify_site("a", site.key.public_key(), days=-2)
        .public_bytes(identity.PEM)
        .decode()
    )
    foreign = Authority.create(identity.new_key()).certificate.public_bytes(identity.PEM).decode()
    for changes, words in (
        ({"address": f"127.0.0.1:{free_port()}"}, "is closed"),
        ({"address": f"localhost:{port}"}, "does not name localhost"),
        (
            {"kit": site.enrolment.kit().model_copy(update={"certificate": expired})},
            "site's certificate expired",
        ),
        ({"kit": site.enrolment.kit().model_copy(update={"authority": foreign})}, "not this federation's"),
    ):
        with pytest.raises(FedfraudError, match=words):
            steps(site, **changes)
    for shift, words in (
        (timedelta(days=-30), "clock is wrong"),
        (timedelta(hours=2), "differ by 120 minutes"),
    ):
        with monkeypatch.context() as patch, pytest.raises(FedfraudError, match=words):
            patch.setattr(
                diagnostics,
                "datetime",
                type("Clock", (), {"now": lambda zone, shift=shift: datetime.now(UTC) + shift}),
            )
            steps(site)

    def unknown(*_):
        raise socket.gaierror

    with monkeypatch.context() as patch, pytest.raises(FedfraudError, match=r"host name .* is unknown"):
        patch.setattr(socket, "getaddrinfo", unknown)
        steps(site)


def test_a_site_that_cannot_connect_says_why_and_joins_under_a_name_added_later(tmp_path, caplog):
    payments(100).to_csv(tmp_path / "a.csv", index=False)
    cluster = Cluster(tmp_path)
    site = cluster.add_site(
        "a", tmp_path / "a.csv", address=cluster.folder.settings.address.replace("127.0.0.1", "localhost")
    )
    with connected(site):
        eventually(lambda: "is closed" in caplog.text)
        cluster.folder.renew_own(["localhost"])
        with coordinating(cluster):
            eventually(lambda: present(cluster) == ["a"])


def test_a_coordinator_that_cannot_watch_its_members_stops(tmp_path):
    cluster = Cluster(tmp_path)
    with mock.patch.object(Heartbeat, "beat", side_effect=MemoryError), pytest.raises(MemoryError):
        Coordinator(cluster.folder).serve()
    assert not status_of(cluster.folder).running


def test_another_protocol_version_is_refused_naming_both(cluster, monkeypatch):
    monkeypatch.setattr(diagnostics, "PROTOCOL_VERSION", 7)
    with pytest.raises(FedfraudError, match="version 7, and the coordinator version 2"):
        Connection(cluster.sites["a"]).run()


def test_a_newer_process_replaces_the_older_which_stands_by_and_does_not_end(cluster, caplog):
    def connections():
        return caplog.text.count("Connected to")

    caplog.set_level(logging.INFO)
    with connected(cluster.sites["a"]) as older:
        eventually(connections)
        with connected(cluster.sites["a"]) as newer:
            eventually(lambda: "this one stands by" in caplog.text)
            time.sleep(1)  # The older dials a few more times.
            assert (present(cluster), connections()) == (["a"], 2)
        eventually(lambda: connections() == 3)
        assert older == newer == []


def test_the_proxy_is_used_whatever_its_password_and_no_proxy_say(cluster, monkeypatch):
    for name in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.setenv(name, "127.0.0.1,localhost")
    site, port = cluster.sites["a"], cluster.folder.settings.address.split(":")[1]
    with Proxy(cluster.folder.settings.address) as proxy:
        url = proxy.url.replace("//127.0.0.1", "//me:p%40ss%23w%2Ford@localhost")
        assert steps(site, proxy=url)[-1] == "the clocks agree"
        login = base64.b64encode(b"me:p@ss#w/ord").decode()
        assert [f"Basic {login}\r\n" in heading for heading in proxy.headings] == [True, True]
        proxy.target = f"localhost:{port}"  # A name that the coordinator's certificate lacks.
        route = Route(**vars(Route.of(site)) | {"proxy": url, "address": proxy.target})
        with route.channel() as channel, pytest.raises(grpc.RpcError, match=r"(?i)name|verif"):
            channel.unary_unary(f"/{transport.SERVICE}/{transport.KNOCK}")(b"", metadata=route.headers)


@pytest.mark.parametrize(
    "proxy", ["me:se#cret@host:3128", "me:se/cret@host", "me:se?cret@host", "host:70000"]
)
def test_a_proxy_that_cannot_be_read_is_refused_without_quoting_its_password(proxy):
    with pytest.raises(FedfraudError, match="# is %23") as caught:
        SiteSettings.from_settings({"name": "a", "data": "a", "columns": [], "proxy": f"http://{proxy}"}, "")
    assert "cret" not in str(caught.value)


def test_renewal_keeps_the_identity_and_revoking_ends_an_open_connection(cluster):
    roster, old = cluster.folder.roster(), cluster.sites["a"].enrolment.kit()
    cluster.folder.renew("a", cluster.root / "new.kit")
    assert (
        cluster.sites["a"].enrolment.join(cluster.root / "new.kit") != old
        and cluster.folder.roster() == roster
    )
    with connected(cluster.sites["a"]) as errors:
        eventually(lambda: present(cluster))
        cluster.folder.revoke("a")
        assert "was revoked" in eventually(lambda: errors)[0]


def test_a_dry_run_lists_every_sites_problems_at_once(cluster):
    (cluster.root / "a.csv").write_text(
        payments(500).drop(columns="risk").to_csv(index=False) + "2026-01-01,lots,1,chip,0\n"
    )
    settings = cluster.root / "b" / "site.toml"
    settings.write_text(
        settings.read_text().replace('"logistic",', "").replace("min_cohort = 3", "min_cohort = 5")
    )
    with connected(cluster.sites["a"]), connected(cluster.sites["b"]), pytest.raises(FedfraudError) as caught:
        eventually(lambda: len(present(cluster)) == 2)
        submission.dry_run(cluster.folder.path, JOB)
    for words in (
        "a: has a value that is not a number (column 'amount')",
        "a: lacks or does not list column 'risk'",
        "b: does not allow this model",
        "b: takes part only in sums over more",
        "c: is not connected",
    ):
        assert words in str(caught.value)


def misbehave(site, mischief, stopping):
    """An honest site, except for what it does to the replies that carry sums."""
    gate = Gate(site)
    app, route = client_app(lambda context: gate), Route.of(site)
    while not stopping.is_set():
        replies, earlier = queue.SimpleQueue(), None
        with (
            grpc.secure_channel(
                route.address,
                grpc.ssl_channel_credentials(
                    route.kit.authority.encode(),
                    identity.key_to_pem(site.key),
                    route.kit.certificate.encode(),
                ),
            ) as channel,
            suppress(grpc.RpcError),
        ):
            stream = channel.stream_stream(JOIN)(iter(replies.get, None), metadata=route.headers)
            threading.Thread(target=lambda stream=stream: stopping.wait() and stream.cancel()).start()
            for data in stream:
                if data != transport.WELCOME:
                    request = flower.from_wire(data)
                    reply = flower.to_wire(app(request, Context(0, 0, {}, RecordDict(), {})))
                    replies.put(mischief(request, earlier) if len(flower.parts_of(request)) > 1 else reply)
                    earlier = reply
        replies.put(None)


def answer(request, body, node=None):
    request = flower.new_message(
        request.content, node or request.metadata.dst_node_id, message_id=request.metadata.message_id
    )
    return flower.to_wire(Message(flower.content_of([body]), reply_to=request))


@pytest.mark.parametrize(
    ("mischief", "words"),
    [
        (lambda request, earlier: answer(request, bytes(24)), "c: sent a sum of the wrong length"),
        (lambda request, earlier: b"\xff" * 50, "c: sent something that is no reply"),
        (lambda request, earlier: earlier, "c: sent something that is no reply"),
        (
            lambda request, earlier: answer(request, bytes(32), flower.node_id("a")),
            "c: sent something that is no reply",
        ),
        (lambda request, earlier: bytes(2**27 + 1), "c drops out .* over the limit"),
    ],
    ids=["wrong shape", "undecodable", "replayed", "in another's name", "oversized"],
)
def test_a_misbehaving_site_is_named_and_the_coordinator_lives(cluster, mischief, words):
    stopping = threading.Event()
    with connected(cluster.sites["a"]), connected(cluster.sites["b"]):
        with (
            running(lambda: misbehave(cluster.sites["c"], mischief, stopping), stopping.set),
            pytest.raises(FedfraudError, match=words),
        ):
            submission.train(cluster.folder.path, JOB, cluster.root / "out", lambda event: None)
        with connected(cluster.sites["c"]):
            assert (
                submission.train(
                    cluster.folder.path, JOB, cluster.root / "out", lambda event: None
                ).summary.sites
                == 3
            )
