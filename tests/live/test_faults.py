"""Real processes on loopback, and what machines and networks do to them."""

import json
import os
import random
import resource
import shutil
import signal
import time
from contextlib import suppress

import psutil
import pytest

from fedfraud import submission
from fedfraud.cluster import COORDINATOR, Cluster
from fedfraud_common import storage
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import make_job
from fedfraud_server.runtime.checkpoint import FORMAT_VERSION, Checkpoint
from fedfraud_server.service.job_queue import JobQueue, JobState
from fedfraud_server.service.status import status_of
from proxy import Proxy
from support import ForkedCluster, eventually, payments, run

KILLS = int(os.environ.get("FEDFRAUD_KILLS", "2"))
LONG = {"trees": 120, "patience": 0}
JOBS = {"boost": LONG, "logistic": {"model": "logistic"}}


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with (
        ForkedCluster(root := tmp_path_factory.mktemp("faults")) as cluster,
        Proxy(cluster.folder.settings.address, 30) as cluster.proxy,
    ):
        for seed, name in enumerate("abcd"):
            payments(6000, seed).to_csv(path := root / f"{name}.csv", index=False)
            cluster.add_site(
                name, path, benefit_report=False, **({"proxy": cluster.proxy.url} if name == "a" else {})
            )
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Four trusted members, all running, warm and idle, whatever the last test did or left undone."""
    cluster, hub = shared_cluster, shared_cluster.folder
    hub.approve(cluster.root / "d" / "request.pem", cluster.root / "d.kit")
    for site in cluster.sites.values():
        hub.roster().save_toml(site.path / "roster.toml")
    parties = (COORDINATOR, *cluster.sites)
    for name in parties:
        if name not in cluster.processes or cluster.processes[name].poll() is not None:
            start(cluster, name)
    eventually(lambda: all("Warmed up" in cluster.output(name).read_text() for name in parties))
    eventually(lambda: not status_of(hub).away)
    cluster.queue = JobQueue(hub.path)
    yield cluster
    cluster.proxy.delay = 0
    for queued in cluster.queue.history():
        with suppress(FedfraudError):
            cluster.queue.cancel(queued.id)
    cluster.queue.close()


def start(cluster, *names):
    for name in names:
        cluster.output(name).write_text("")
    cluster.start(*names)


def submit(cluster, **settings):
    return cluster.queue.submit(make_job({"label": "fraud", **settings}))


def finish(cluster, job_id):
    cluster.proxy.delay = 0
    outcome, _ = submission.resume(cluster.folder.path, job_id, None, lambda event: None)
    return outcome.model.predictor.pack(), outcome.model.threshold


@pytest.fixture
def undisturbed(cluster):
    if not hasattr(cluster, "undisturbed"):
        cluster.undisturbed = finish(cluster, submit(cluster, **LONG))
    return cluster.undisturbed


def under_way(cluster, **settings):
    """A job that, however fast the machine, has seconds to go: one site's line is slow until `finish`."""
    cluster.proxy.delay = 0.03
    job_id = submit(cluster, **LONG, **settings)
    eventually(lambda: any(event.done >= 40 for _, event in cluster.queue.events(job_id, 0)))
    return job_id


def ends(cluster, job_id, state):
    eventually(lambda: cluster.queue.get(job_id).state not in (JobState.QUEUED, JobState.RUNNING))
    assert cluster.queue.get(job_id).state is state, cluster.queue.get(job_id)
    return cluster.queue.get(job_id).problem


def has_whole_checkpoint(cluster, job_id):
    return (
        storage.load(Checkpoint, cluster.queue.results(job_id) / "checkpoint", FORMAT_VERSION).roster
        == cluster.folder.roster()
    )


def kill(cluster, *names):
    for name in names:
        cluster.processes[name].kill()
        cluster.processes[name].wait()


def restart_cold(cluster, *names):
    kill(cluster, *names)
    for name in names:
        Cluster.run(cluster, name, "server" if name == COORDINATOR else "client", "run", cluster.root / name)


@pytest.mark.parametrize("model", JOBS)
def test_a_job_survives_kill_9_at_any_moment_and_gives_the_same_model(cluster, undisturbed, model):
    started = time.monotonic()
    expected, seconds = finish(cluster, submit(cluster, **JOBS[model])), time.monotonic() - started
    moments = random.Random(model)
    for kill_number in range(KILLS):
        victim = moments.choice("abcd") if kill_number % 2 else COORDINATOR
        job_id = submit(cluster, **JOBS[model])
        time.sleep(moments.uniform(0, 0.8) * seconds)
        kill(cluster, victim)
        start(cluster, victim)
        assert finish(cluster, job_id) == expected
        eventually(lambda: all(site.connected for site in status_of(cluster.folder).sites))


def test_a_cut_connection_is_mended(cluster, undisturbed):
    job_id = under_way(cluster)
    cluster.proxy.cut()
    assert finish(cluster, job_id) == undisturbed
    assert any("Lost a" in event.text for _, event in cluster.queue.events(job_id, 0))


def test_a_frozen_site_pauses_the_job_and_it_resumes_from_its_checkpoint(cluster, undisturbed):
    job_id = under_way(cluster, deadline=4)
    cluster.processes["b"].send_signal(signal.SIGSTOP)
    try:
        assert "b did not answer within 4 s" in ends(cluster, job_id, JobState.PAUSED)
    finally:
        cluster.processes["b"].send_signal(signal.SIGCONT)
    assert finish(cluster, job_id) == undisturbed
    assert any("from the checkpoint" in event.text for _, event in cluster.queue.events(job_id, 0))


def test_a_full_disk_at_a_site_is_a_clear_failure_that_can_be_resumed(cluster, undisturbed):
    job_id, site = under_way(cluster), cluster.processes["c"].pid
    size = (cluster.root / "c" / "audit.jsonl").stat().st_size
    resource.prlimit(site, resource.RLIMIT_FSIZE, (size + 3000, resource.RLIM_INFINITY))
    try:
        problem = ends(cluster, job_id, JobState.FAILED)
    finally:
        resource.prlimit(site, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert "c: cannot read or write its files; its disk may be full" in problem
    assert has_whole_checkpoint(cluster, job_id) and list(cluster.sites["c"].audit.verified())
    assert finish(cluster, job_id) == undisturbed


def test_a_full_disk_at_the_coordinator_stops_it_with_its_checkpoint_whole(cluster, undisturbed):
    job_id, coordinator = under_way(cluster), cluster.processes[COORDINATOR]
    cluster.output(COORDINATOR).write_text("")
    resource.prlimit(coordinator.pid, resource.RLIMIT_FSIZE, (4000, 4000))
    assert coordinator.wait(60) == 1
    assert "error: cannot keep the job queue" in cluster.output(COORDINATOR).read_text()
    assert has_whole_checkpoint(cluster, job_id)
    start(cluster, COORDINATOR)
    assert finish(cluster, job_id) == undisturbed


def test_a_cancelled_job_resumes_only_on_the_same_data(cluster, undisturbed):
    job_id, path = under_way(cluster), cluster.root / "d.csv"
    cluster.queue.cancel(job_id)
    ends(cluster, submit(cluster, trees=1), JobState.DONE)
    assert cluster.queue.get(job_id).state is JobState.CANCELLED and has_whole_checkpoint(cluster, job_id)
    original = path.read_text()
    path.write_text(original + original.splitlines()[1] + "\n")
    try:
        with pytest.raises(FedfraudError, match="d: has other data than when this job began"):
            finish(cluster, job_id)
    finally:
        path.write_text(original)
    assert finish(cluster, job_id) == undisturbed


def test_when_every_site_dies_the_job_ends_at_its_deadline_with_a_checkpoint(cluster, undisturbed):
    job_id = under_way(cluster, deadline=3)
    kill(cluster, *"abcd")
    assert "did not connect within 3 s" in ends(cluster, job_id, JobState.PAUSED)
    assert "paused" in run("server", "resume", cluster.folder.path, job_id, ok=False)
    assert has_whole_checkpoint(cluster, job_id)


def test_sigterm_a_backup_and_a_restore_lose_nothing(cluster, undisturbed):
    restart_cold(cluster, COORDINATOR, "b")  # A forked process skips the interpreter's shutdown.
    job_id = under_way(cluster)
    cluster.queue.close()
    for name in (COORDINATOR, "b"):
        cluster.processes[name].terminate()
        assert cluster.processes[name].wait(20) == 0
        run("server" if name == COORDINATOR else "client", "health", cluster.root / name, ok=False)
        archive = shutil.make_archive(str(cluster.root / f"{name}-backup"), "gztar", cluster.root / name)
        shutil.rmtree(cluster.root / name)
        shutil.unpack_archive(archive, cluster.root / name, filter="tar")
    cluster.queue = JobQueue(cluster.folder.path)
    start(cluster, COORDINATOR, "b")
    assert finish(cluster, job_id) == undisturbed
    assert list(cluster.sites["b"].audit.verified())


@pytest.mark.slow
def test_a_hundred_jobs_leave_memory_and_open_files_flat(cluster):
    def use_after(jobs):
        for job_id in [submit(cluster, trees=2, depth=2) for _ in range(jobs)]:
            ends(cluster, job_id, JobState.DONE)
        processes = [psutil.Process(cluster.processes[name].pid) for name in (COORDINATOR, "b")]
        return [
            (process.memory_info().rss, process.num_fds(), process.num_threads()) for process in processes
        ]

    restart_cold(cluster, COORDINATOR, "b")  # What a forked process inherits would loosen the bound.
    for before, after in zip(use_after(20), use_after(100), strict=True):
        assert after[0] < before[0] * 1.1 and after[1] <= before[1] + 1 and after[2] <= before[2] + 2


def test_keepalives_hold_an_idle_stream_through_a_proxy_that_drops_silent_ones(cluster):
    finish(cluster, submit(cluster, trees=1))
    before = len(cluster.proxy.tunnels), cluster.proxy.idle_drops
    time.sleep(cluster.proxy.idle_seconds + 4)
    assert (len(cluster.proxy.tunnels), cluster.proxy.idle_drops) == before


def test_when_a_member_leaves_the_job_starts_afresh_once_the_others_trust_that(cluster, undisturbed):
    def trusting():
        return {
            site["name"]: site["trusts_roster"]
            for site in json.loads(status_of(cluster.folder).model_dump_json())["sites"]
        }

    job_id = under_way(cluster)
    cluster.folder.revoke("d")
    assert "client trust" in ends(cluster, job_id, JobState.PAUSED)
    assert cluster.processes["d"].wait(30) == 1
    eventually(lambda: trusting() == dict.fromkeys("abc", False))
    assert all(cluster.sites[name].trust(cluster.folder.roster().fingerprint) for name in "abc")
    eventually(lambda: trusting() == dict.fromkeys("abc", True))
    assert finish(cluster, job_id) == finish(cluster, submit(cluster, **LONG)) != undisturbed
