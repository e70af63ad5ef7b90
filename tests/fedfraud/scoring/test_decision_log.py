import os

import pytest

from fedfraud import FedfraudError
from fedfraud.scoring.decision_log import DecisionLog, read_decisions


def test_a_line_cut_short_loses_no_other_and_an_id_stays_text(tmp_path):
    path, awkward = tmp_path / "decisions.jsonl", '007\n{"id":'
    DecisionLog(path).write([awkward, "lost"], [0.75, 0.1], 0.5, "first")
    path.write_bytes(path.read_bytes()[:-20])
    DecisionLog(path).write([None], [0.25], 0.5, "second")
    assert read_decisions(path).drop_columns("time").to_pylist() == [
        {"id": awkward, "score": 0.75, "alert": 1, "model": "first"},
        {"id": None, "score": 0.25, "alert": 0, "model": "second"},
    ]


def test_a_rotated_log_starts_again(tmp_path):
    log = DecisionLog(path := tmp_path / "decisions.jsonl")
    log.write(["a"], [0.1], 0.5, "v")
    path.rename(old := tmp_path / "old.jsonl")
    log.follow()
    log.write(["b"], [0.1], 0.5, "v")
    assert [read_decisions(each)["id"].to_pylist() for each in (old, path)] == [["a"], ["b"]]


def test_a_full_disk_is_reported_and_stops_no_payment(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    log = DecisionLog(tmp_path / "decisions.jsonl")
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", full)
        log.write(["a"], [0.1], 0.5, "v")
    with pytest.raises(FedfraudError, match="No space left"):
        log.follow()


def test_another_file_is_neither_appended_to_nor_read(tmp_path):
    (path := tmp_path / "payments.csv").write_text("id,amount\n")
    for use in (DecisionLog, read_decisions):
        with pytest.raises(FedfraudError, match="not a decision log"):
            use(path)
