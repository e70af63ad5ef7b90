"""A federation that goes on while a bank is away, or has yet to decide."""

import json

import pytest

from fedfraud import submission
from fedfraud.cluster import COORDINATOR
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import make_job
from fedfraud_common.model import Model
from fedfraud_server.service.job_queue import JobQueue, JobState
from fedfraud_server.service.status import status_of
from support import ForkedCluster, eventually, payments, run

JOB = {"label": "fraud", "trees": 8}


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with ForkedCluster(root := tmp_path_factory.mktemp("absences")) as cluster:
        for seed, name in enumerate("abcd"):
            payments(1500, seed).to_csv(path := root / f"{name}.csv", index=False)
            site = cluster.add_site(name, path, absences=1, benefit_report=False)
            site.settings = (site.path / "site.toml").read_text()
        cluster.start()
        eventually(lambda: all("Warmed up" in cluster.output(name).read_text() for name in cluster.processes))
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    cluster = shared_cluster
    cluster.folder.approve(cluster.root / "d" / "request.pem", cluster.root / "d.kit")
    for site in cluster.sites.values():
        (site.path / "site.toml").write_text(site.settings)
        cluster.folder.roster().save_toml(site.path / "roster.toml")
    if cluster.processes["d"].poll() is not None:
        cluster.start("d")
    eventually(lambda: not status_of(cluster.folder).away)
    with JobQueue(cluster.folder.path) as cluster.queue:
        yield cluster


def train(cluster, **settings):
    job = make_job(JOB | settings)
    return submission.train(cluster.folder.path, job, cluster.root / "out", lambda event: None).model


def edit(site, old, new):
    assert old in site.settings
    (site.path / "site.toml").write_text(site.settings.replace(old, new))


def test_a_quorum_trains_without_a_killed_site_which_catches_up_when_it_is_back(cluster):
    hub, absent = cluster.folder, cluster.sites["d"]
    cluster.processes["d"].kill()
    cluster.processes["d"].wait()
    for too_few in ({}, {"quorum": 4}):
        with pytest.raises(FedfraudError, match="d did not connect"):
            train(cluster, deadline=2, **too_few)

    edit(cluster.sites["b"], "absences = 1", "absences = 0")
    with pytest.raises(FedfraudError, match=r"paused\nb: does not train while so many members are away"):
        train(cluster, quorum=3, deadline=4)
    assert "stalled: the coordinator is running, but job" in run("server", "health", hub.path, ok=False)
    assert run("server", "health", hub.path, "--process") == "healthy\n"

    edit(cluster.sites["b"], "absences = 1", "absences = 1")
    first, model = (train(cluster, quorum=3, deadline=4, seed=seed) for seed in (1, 0))
    assert model.members == ("a", "b", "c") and not absent.results.model_path(model.job_id).exists()
    status = status_of(hub)
    assert (status.stalled, status.away) == (None, ["d"])
    listed = json.loads(run("server", "jobs", hub.path, "--json"))[-1]
    assert (listed["label"], listed["model"], listed["sites"]) == ("fraud", "boost", 3)
    assert 0.2 < listed["average_precision"] <= 1

    cluster.processes[COORDINATOR].kill()
    cluster.processes[COORDINATOR].wait()
    cluster.start(COORDINATOR, "d")
    eventually(lambda: not list((hub.path / "outbox").iterdir()))
    assert absent.results.jobs()[-2:] == [first.job_id, model.job_id]
    for site in cluster.sites.values():
        assert Model.load(site.path / "models" / "latest.fedfraud").pack() == model.pack()
        for name in ("metrics.json", "report.html"):
            own = site.results.report_folder(model.job_id) / name
            assert own.read_text() == (cluster.root / "out" / name).read_text()
    assert not [
        path for path in absent.path.rglob("*") if path.stat().st_mode & 0o077 and path.name != "roster.toml"
    ]

    hub.revoke("d")
    cluster.processes["d"].wait(30)
    for name in "abc":
        eventually(cluster.sites[name].enrolment.proposed)
        cluster.sites[name].trust(hub.roster().fingerprint)
    of_three = train(cluster)
    assert (of_three.predictor.pack(), of_three.threshold) == (model.predictor.pack(), model.threshold)


def test_a_job_waits_for_approval_and_then_goes_on_by_itself(cluster):
    edit(site := cluster.sites["c"], 'approve = "all"', 'approve = "each"')
    job_id = cluster.queue.submit(make_job(JOB))
    eventually(lambda: status_of(cluster.folder).stalled == f"job {job_id} is waiting for c to approve")
    assert "trees = 8" in run("client", "approve", site.path, job_id)
    eventually(lambda: cluster.queue.get(job_id).state is JobState.DONE)
    assert status_of(cluster.folder).stalled is None and site.results.jobs()[-1] == job_id
