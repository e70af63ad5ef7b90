"""report.html, for a job and for an evaluation: one page that needs no network and runs no script."""

from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from fedfraud.reports import charts
from fedfraud.scoring.model_card import model_card
from fedfraud_common import files
from fedfraud_common.metrics.curves import shown
from fedfraud_common.model import Model
from fedfraud_server.runtime.outcome import Outcome

if TYPE_CHECKING:
    from fedfraud.evaluation.evaluate import Evaluation

REPORT_FILE, EVALUATION_FILE = "report.html", "evaluation.json"


def percent(share: float | None) -> str:
    """Two figures for a small share, so that 0.17% does not show as 0%."""
    if share is None:
        return "undefined"
    return f"{100 * share:.2g}%" if 1e-5 < share < 0.1 else f"{share:.0%}"


_pages = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)
_pages.filters.update(shown=shown, percent=percent, count="{:,}".format)
_pages.globals["charts"] = charts


def publish(outcome: Outcome, folder: Path) -> None:
    """Write the model, then its metrics and its report."""
    outcome.save(folder)
    page = _pages.get_template("job.html").render(card=model_card(outcome.model), summary=outcome.summary)
    files.write(folder / REPORT_FILE, page)


def publish_evaluation(model: Model, evaluation: "Evaluation", folder: Path) -> None:
    files.write(folder / EVALUATION_FILE, evaluation.model_dump_json(indent=2) + "\n")
    page = _pages.get_template("evaluation.html").render(
        card=model_card(model), model=model, evaluation=evaluation
    )
    files.write(folder / REPORT_FILE, page)
