"""A running site: its connection, and after each job the job's report and the benefit report."""

import queue
import subprocess
import sys
import threading

from fedfraud import reports
from fedfraud_client.folder import SiteFolder
from fedfraud_client.results import METRICS
from fedfraud_client.transport.connection import Connection
from fedfraud_common import files
from fedfraud_common.model import Model
from fedfraud_server.runtime.outcome import Outcome, Summary


class _Reporter:
    """Writes benefit reports one at a time, in a process that yields the processor to the next job."""

    def __init__(self, site: SiteFolder) -> None:
        self._site = site
        self._jobs: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._process: subprocess.Popen[str] | None = None
        threading.Thread(target=self._work, name="fedfraud-benefit", daemon=True).start()

    def request(self, job_id: str) -> None:
        write_report(self._site, job_id)
        note = self._site.notes.get(job_id)
        if note and note.preparation and self._site.policy().benefit_report:
            self._jobs.put(job_id)

    def _work(self) -> None:
        while job_id := self._jobs.get():
            command = [sys.executable, "-m", "fedfraud", "client", "benefit", str(self._site.path), job_id]
            self._process = subprocess.Popen(
                ["nice", "-n", "19", *command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )
            self._site.log.info("Benefit of job %s: %s", job_id, self._process.communicate()[0].strip())

    def stop(self) -> None:
        if self._process:
            self._process.terminate()


def write_report(site: SiteFolder, job_id: str) -> None:
    """The page is made here from the job's figures, so the coordinator chooses none of its markup."""
    folder = site.results.report_folder(job_id)
    try:
        summary = Summary.model_validate_json((folder / METRICS).read_bytes())
        page = reports.job_page(Outcome(Model.load(site.results.model_path(job_id)), summary))
        files.write(folder / reports.REPORT_FILE, page, private=True)
    except Exception as error:  # The model is stored, and a page that fails must not refuse it.
        site.log.warning("Job %s has no report: %r", job_id, error)


def run_site(site: SiteFolder) -> None:
    reporter = _Reporter(site)
    site.on_model = reporter.request
    try:
        Connection(site).run()
    finally:
        reporter.stop()
