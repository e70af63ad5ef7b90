"""The queue, which the coordinator and every `server` command open at any moment."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import make_job
from fedfraud_server.service.job_queue import JobQueue

JOB = make_job({"label": "fraud"})


def test_many_can_open_a_new_queue_at_once(tmp_path):
    together = threading.Barrier(4)

    def submit(folder):
        together.wait()
        with JobQueue(folder) as queue:
            return queue.submit(JOB)

    with ThreadPoolExecutor(together.parties) as pool:
        for attempt in range(150):
            (folder := tmp_path / str(attempt)).mkdir()
            submitted = set(pool.map(submit, [folder] * together.parties))
            with JobQueue(folder) as queue:
                assert {queued.id for queued in queue.history()} == submitted


def test_a_file_that_is_no_queue_is_named_and_left_alone(tmp_path):
    (path := tmp_path / "jobs.sqlite").write_text(text := "not a database\n" * 100)
    with pytest.raises(FedfraudError, match=r"jobs\.sqlite: file is not a database"):
        JobQueue(tmp_path)
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("change", "words"),
    [("DROP TABLE jobs", r"jobs\.sqlite: no such table"), ("PRAGMA user_version = 2", "a newer fedfraud")],
)
def test_a_damaged_or_newer_queue_gives_a_message(tmp_path, change, words):
    JobQueue(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as database:
        database.execute(change)
    with pytest.raises(FedfraudError, match=words), JobQueue(tmp_path) as queue:
        queue.history()
