import re
from pathlib import Path

import pytest

import fedfraud
from fedfraud.scoring.model_card import model_card
from fedfraud_client.settings import SiteSettings
from fedfraud_common.job import JOBS
from support import payments, run

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_researchers_python_examples_run_and_learn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("generate", "cards", "--out", "export")
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "research.md").read_text(), re.DOTALL)
    assert len(examples) >= 4
    names = {}
    for example in examples:
        exec(example, names)
        assert names["result"].metrics.validation.roc_auc > 0.8


def test_a_new_bank_is_shown_its_label_as_such(tmp_path):
    payments(200).to_csv(data := tmp_path / "payments.csv", index=False)
    printed = run("client", "init", tmp_path / "site", "--name", "north", "--data", data, "--label", "fraud")
    assert re.search(r"^fraud +the label", printed, re.MULTILINE)
    assert re.search(r"^amount +number", printed, re.MULTILINE)


def test_a_researcher_hears_only_of_what_the_job_left_open():
    table, events = payments(600), []
    table = table.assign(payment_id=range(600), card_number=[f"4000{row % 300:012}" for row in range(600)])
    result = fedfraud.simulate(
        table, "fraud", entity="card_number", sites=3, trees=2, on_progress=events.append
    )
    left_out = [event.text for event in events if "which looks like" in event.text]
    assert len(left_out) == 1 and "payment_id" in left_out[0]
    assert "delta" not in model_card(result.model.model)["Settings"]


def test_every_setting_is_documented():
    def named(page):
        return set(re.findall(r"`(\w+)`", (ROOT / "docs" / page).read_text()))

    settings = {key for job in JOBS.values() for key in job.model_fields}
    assert settings - named("jobs.md") == {"follows_edges", "module", "signals_only"}  # None is for a user.
    assert SiteSettings.model_fields.keys() - named("bank.md") == {"format"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
