"""report.html: one page that needs no network and runs no script."""

from pathlib import Path

import jinja2

from fedfraud_common import files
from fedfraud_common.metrics import shown
from fedfraud_server.outcome import Outcome

REPORT_FILE = "report.html"

_pages = jinja2.Environment(
    loader=jinja2.PackageLoader("fedfraud"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_pages.filters["shown"] = shown


def publish(outcome: Outcome, folder: Path) -> None:
    """Write the model, then its metrics and its report."""
    outcome.save(folder)
    page = _pages.get_template(REPORT_FILE).render(model=outcome.model, summary=outcome.summary)
    files.write(folder / REPORT_FILE, page)
