"""report.html, for a job and for an evaluation: one page that needs no network and runs no script."""

from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from fedfraud import overwriting
from fedfraud.evaluation.wording import percent, span, times
from fedfraud.reports import charts
from fedfraud.scoring.model_card import model_card
from fedfraud.scoring.model_name import named
from fedfraud_common import files
from fedfraud_common.metrics.curves import shown
from fedfraud_common.model import Model
from fedfraud_server.runtime.outcome import Outcome

if TYPE_CHECKING:
    from fedfraud.evaluation.evaluation import Evaluation

REPORT_FILE, EVALUATION_FILE = "report.html", "evaluation.json"


_pages = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)
_pages.filters.update(shown=shown, percent=percent, span=span, times=times, count="{:,}".format)
_pages.globals["charts"] = charts


def job_page(outcome: Outcome) -> str:
    return _pages.get_template("job.html").render(
        card=model_card(outcome.model), name=named(outcome.model).name, summary=outcome.summary
    )


def publish(outcome: Outcome, folder: Path) -> None:
    """Write the model, then its metrics and its report."""
    overwriting.check_folder(folder, overwriting.JOB_RESULTS)
    outcome.save(folder)
    files.write(folder / REPORT_FILE, job_page(outcome))


def publish_evaluation(model: Model, evaluation: "Evaluation", folder: Path) -> None:
    overwriting.check_folder(folder, overwriting.EVALUATION_RESULTS)
    files.write(folder / EVALUATION_FILE, evaluation.model_dump_json(indent=2) + "\n")
    page = _pages.get_template("evaluation.html").render(card=model_card(model), evaluation=evaluation)
    files.write(folder / REPORT_FILE, page)
