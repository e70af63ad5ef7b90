from fedfraud_common.job import make_job
from fedfraud_server.service.folder import CoordinatorFolder
from fedfraud_server.service.job_queue import JobQueue, JobState
from fedfraud_server.service.status import status_of
from payment_support import RAW_JOB


def test_the_federation_is_stalled_while_a_job_waits_and_until_one_ends_after_a_pause(tmp_path):
    folder, job = CoordinatorFolder.create(tmp_path, "127.0.0.1:1"), make_job(RAW_JOB)
    with JobQueue(tmp_path) as queue:
        first, tried, last = queue.submit(job), queue.submit(job, dry_run=True), queue.submit(job.refresh())
        queue.mark(first, JobState.RUNNING)
        assert status_of(folder).stalled is None
        queue.note_hindrance(first, "waiting for d to connect")
        assert status_of(folder).stalled == f"job {first} is waiting for d to connect"
        queue.mark(first, JobState.PAUSED, "d did not connect\nmore")
        queue.mark(tried, JobState.DONE)
        assert status_of(folder).stalled == f"job {first} is paused: d did not connect"
        queue.mark(last, JobState.DONE)
    status = status_of(folder)
    assert status.stalled is None
    assert [listed.model for listed in status.jobs] == ["boost", "boost (dry run)", "(signals)"]
