"""What users stored with fedfraud 0.1.0 opens whole."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedfraud
from fedfraud import submission
from fedfraud.cluster import COORDINATOR, Cluster, free_port
from fedfraud_client.folder import SiteFolder
from fedfraud_common.job import make_job
from fedfraud_common.secagg import identity
from fedfraud_server.service.folder import CoordinatorFolder
from fedfraud_server.service.job_queue import JobQueue, JobState
from stored.keys import key_of

STORED = Path(__file__).parent / "1"
SITES = ("bank-a", "bank-b", "bank-c")
TABLE_MODELS = ("boost", "forest", "tree", "forest-merge", "tree-merge", "logistic", "cnn")
GRAPH_MODELS = ("graph-boost", "agnn")


@pytest.mark.parametrize("kind", TABLE_MODELS + GRAPH_MODELS)
def test_a_stored_model_gives_its_scores_also_after_being_saved_again(kind, tmp_path):
    folder = STORED / "models"
    expected = pd.read_csv(folder / "scores.csv")
    data, edges = ("nodes.csv", folder / "edges.csv") if kind in GRAPH_MODELS else ("payments.csv", None)
    fedfraud.load(folder / f"{kind}.fedfraud").save(tmp_path / "again.fedfraud")
    for path in (folder / f"{kind}.fedfraud", tmp_path / "again.fedfraud"):
        scored = fedfraud.load(path).score(folder / data, edges=edges)
        np.testing.assert_allclose(scored["score"], expected[kind], rtol=1e-4)
        assert scored["alert"].to_pylist() == expected[f"{kind} alert"].tolist()


class StoredCluster(Cluster):
    """The stored folders, with their keys, on a free port and with certificates that have not run out."""

    def __init__(self, root):
        self.root, self.processes = root, {}
        for party in (COORDINATOR, *SITES):
            shutil.copytree(STORED / party, root / party)
        keys = {f"{COORDINATOR}/{name}.key": name for name in ("authority", "server")}
        for path, party in (keys | {f"{site}/site.key": site for site in SITES}).items():
            (root / path).write_bytes(identity.key_to_pem(key_of(party)))
        settings = root / COORDINATOR / "server.toml"
        settings.write_text(settings.read_text().replace(":34359", f":{free_port()}"))
        self.folder = CoordinatorFolder(root / COORDINATOR)
        self.folder.renew_own()
        self.sites = {name: SiteFolder(root / name) for name in SITES}
        for name, site in self.sites.items():
            self.folder.renew(name, root / "kit")
            site.enrolment.join(root / "kit")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with StoredCluster(tmp_path_factory.mktemp("stored")) as cluster:
        with JobQueue(cluster.folder.path) as queue:
            cluster.jobs = queue.history()
        cluster.start()
        yield cluster


def test_stored_folders_train_a_job_and_keep_their_audit_chains(cluster, tmp_path):
    job = make_job({"label": "fraud", "trees": 8})
    outcome = submission.train(cluster.folder.path, job, tmp_path, lambda event: None)
    assert outcome.model.members == SITES
    for name, site in cluster.sites.items():
        stored_entries = len((STORED / name / "audit.jsonl").read_text().splitlines())
        assert len(list(site.audit.verified())) > stored_entries


def test_a_stored_jobs_results_can_be_fetched(cluster, tmp_path):
    (done,) = (job for job in cluster.jobs if job.state is JobState.DONE)
    outcome, _ = submission.resume(cluster.folder.path, done.id, tmp_path, lambda event: None)
    assert len(outcome.model.predictor) == outcome.summary.kept_round == 8
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize("model", ["boost", "logistic"])
def test_a_stored_checkpoints_job_ends_in_the_model_of_a_fresh_one(cluster, tmp_path, model):
    (paused,) = (job for job in cluster.jobs if job.state is JobState.PAUSED and job.job.model == model)
    events = []
    resumed, _ = submission.resume(cluster.folder.path, paused.id, tmp_path, events.append)
    fresh = submission.train(cluster.folder.path, paused.job, tmp_path / "fresh", lambda event: None)
    assert resumed.model.predictor.pack() == fresh.model.predictor.pack()
    assert any("checkpoint" in event.text for event in events)
