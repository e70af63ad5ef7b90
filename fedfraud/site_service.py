"""A running site: its connection, and after each job its benefit report."""

import queue
import subprocess
import sys
import threading

from fedfraud_client.folder import SiteFolder
from fedfraud_client.transport.connection import Connection


class _Reporter:
    """Writes benefit reports one at a time, in a process that yields the processor to the next job."""

    def __init__(self, site: SiteFolder) -> None:
        self._site = site
        self._jobs: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._process: subprocess.Popen[str] | None = None
        threading.Thread(target=self._work, name="fedfraud-benefit", daemon=True).start()

    def request(self, job_id: str) -> None:
        if self._site.policy().benefit_report:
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


def run_site(site: SiteFolder) -> None:
    reporter = _Reporter(site)
    site.on_model = reporter.request
    try:
        Connection(site).run()
    finally:
        reporter.stop()
