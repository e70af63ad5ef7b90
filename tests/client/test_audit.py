"""The audit log: what it holds, when it is on disk, and what a crash or an edit does to it."""

import os

import pytest

from fedfraud.cli.site_audit import show_audit
from fedfraud_client.audit import AuditLog, Entry
from fedfraud_client.gate import Gate
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import make_job
from fedfraud_common.protocol.messages import Greet, Inspect
from support import Consortium, payments, thirds


def entry(number, **more):
    fields = dict.fromkeys(("time", "request_digest", "reply", "reply_sha256"), "é")
    return Entry(job="job", asked=(), step=number, cohort=3, reply_bytes=0, **fields, **more)


def written(path, *numbers):
    for number in numbers:
        AuditLog(path).append(entry(number))
    return AuditLog(path)


def steps(log, head=None):
    return [entry.step for entry, _ in log.verified(head)]


@pytest.mark.parametrize("whole", [0, 2])
def test_a_last_line_torn_anywhere_is_passed_over_and_then_replaced(tmp_path, whole):
    written(path := tmp_path / "audit.jsonl", *range(whole + 1))
    *kept, last = path.read_bytes().splitlines(keepends=True)
    for torn in [*(last[:length] for length in range(1, len(last) - 1, 23)), bytes(4096)]:
        path.write_bytes(b"".join(kept) + torn)
        assert steps(AuditLog(path)) == list(range(whole))
        *earlier, (newest, _) = written(path, 9).verified()
        assert (len(earlier), newest.step, newest.torn_bytes) == (whole, 9, len(torn))


def test_a_last_line_that_lacks_only_its_break_or_is_very_long_is_kept(tmp_path):
    AuditLog(path := tmp_path / "audit.jsonl").append(entry(0, settings={"ignore": ["x" * 200] * 1000}))
    written(path, 1)
    path.write_bytes(path.read_bytes()[:-1])
    assert steps(written(path, 2)) == [0, 1, 2]


def test_a_head_kept_elsewhere_shows_a_log_that_was_cut_rewritten_or_removed(tmp_path):
    *_, (_, head) = written(path := tmp_path / "audit.jsonl", 0, 1, 2).verified()
    assert steps(written(path, 3), head) == [0, 1, 2, 3]
    for history in ((0, 1), (0, 7, 2, 3), ()):
        path.unlink()
        log = written(path, *history)
        assert steps(log) == list(history)
        with pytest.raises(FedfraudError, match="cut or rewritten"):
            steps(log, head)


def test_a_reply_waits_for_its_line_to_reach_the_disk(tmp_path, monkeypatch):
    site, synced = Consortium(tmp_path, [payments(50)]).sites["bank-a"], {}
    path, gate = site.path / "audit.jsonl", Gate(site)
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.update({os.fstat(file).st_ino: os.fstat(file).st_size})
    )
    for _ in range(2):
        assert gate.answer([Greet(roster=None).pack()]).kind == "introduction"
        assert synced[path.stat().st_ino] == path.stat().st_size and site.path.stat().st_ino in synced

    def failing(file):
        raise OSError("the disk is gone")

    monkeypatch.setattr(os, "fsync", failing)
    assert gate.answer([Greet(roster=None).pack()]).code.name == "FILE_SYSTEM"
    assert len(steps(site.audit)) == 3


def test_the_log_holds_each_jobs_settings_and_each_dry_runs_codes(tmp_path, capsys):
    consortium = Consortium(tmp_path, thirds(payments()), models=["logistic"])
    site = consortium.sites["bank-a"]
    consortium.train(model="logistic", l2=2.5, job_id="first")
    tried = make_job({"label": "fraud", "model": "tree"})
    Gate(site).answer([Inspect(job=tried, roster=consortium.roster).pack()])
    opened, dry_run = (entry for entry, _ in site.audit.verified() if entry.settings)
    assert make_job(opened.settings) == make_job({"label": "fraud", "model": "logistic", "l2": 2.5})
    assert opened.members == consortium.roster.names
    assert (make_job(dry_run.settings), dry_run.codes) == (tried, ("MODEL_NOT_ALLOWED",))
    for job, words in (("first", "l2 = 2.5"), (None, "findings: MODEL_NOT_ALLOWED")):
        show_audit(site.audit, job, None, as_json=False)
        assert words in capsys.readouterr().out
