"""A site's privacy budget across `kill -9`, with real processes."""

import pytest

from fedfraud import submission
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import make_job
from fedfraud_server.service.job_queue import JobQueue
from support import ForkedCluster, eventually, payments


def sums_sent(site):
    return sum(entry.reply == "masked sum" for entry, _ in site.audit.verified())


def test_what_a_killed_site_has_spent_still_counts(tmp_path):
    with ForkedCluster(tmp_path) as cluster:
        for seed, name in enumerate("abc"):
            payments(3000, seed).to_csv(path := tmp_path / f"{name}.csv", index=False)
            cluster.add_site(name, path, benefit_report=False, budget=2 if name == "a" else 100)
        cluster.start()
        site, job = (
            cluster.sites["a"],
            make_job({"label": "fraud", "model": "logistic", "epsilon": 2, "rounds": 5000}),
        )
        with JobQueue(cluster.folder.path) as queue:
            killed = queue.submit(job)
            eventually(lambda: len(site.ledger.periods()[0].charges) > 30)
            cluster.processes["a"].kill()
            cluster.processes["a"].wait()
            queue.cancel(killed)
        assert 30 <= (sent := sums_sent(site)) <= len(site.ledger.periods()[0].charges) < 5000

        cluster.start("a")
        with pytest.raises(FedfraudError, match="a: has too little privacy budget"):
            submission.train(cluster.folder.path, job, tmp_path / "refused", lambda event: None)
        assert sums_sent(site) == sent

        notes, smaller = [], make_job({"label": "fraud", "model": "logistic", "epsilon": 1.5})
        submission.dry_run(cluster.folder.path, smaller, notes.append)
        assert any(note.text.startswith("a: the job would take") for note in notes)
        outcome = submission.train(cluster.folder.path, smaller, tmp_path / "run", lambda event: None)
        assert outcome.summary.training.roc_auc > 0.8
