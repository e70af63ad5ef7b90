"""The reports, in a real browser."""

import os
import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

import fedfraud
from fedfraud.evaluation.evaluate import evaluate
from fedfraud.reports import publish_evaluation
from fedfraud.scoring.model_name import named
from fedfraud_client.data.source import Reading, SiteData
from support import payments

HOSTILE = "<img src=x onerror=alert(1)>" + "long" * 20


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, chromium_sandbox=os.geteuid() != 0, args=["--disable-quic"]
        )


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("reports"), payments().rename(columns={"risk": HOSTILE})
    result = fedfraud.simulate(
        table, "fraud", amount="amount", trees=40, sites=2, compare=True, out=folder / "job"
    )
    evaluation = evaluate(
        named(result.model.model),
        SiteData(table, None, Reading()),
        named(result.model.model),
        by=[HOSTILE, "channel"],
    )
    publish_evaluation(result.model.model, evaluation, folder / "evaluation")
    unlabelled = SiteData(
        table.drop(columns="fraud").assign(**{HOSTILE: 0, "channel": HOSTILE}), None, Reading()
    )
    publish_evaluation(
        result.model.model, evaluate(named(result.model.model), unlabelled, by=["channel"]), folder / "drift"
    )
    fedfraud.simulate(table, "fraud", model="logistic", validation=0, out=folder / "unvalidated")
    shuffled = table.assign(fraud=table.fraud.to_numpy()[::-1])
    fedfraud.simulate(shuffled, "fraud", model="logistic", compare=True, out=folder / "chance")
    return {
        "folder": folder,
        "job": (folder / "job", result.metrics.test),
        "evaluation": (folder / "evaluation", evaluation.metrics),
    }


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize("kind", ["job", "evaluation"])
def test_a_report_stands_alone_fits_the_screen_and_keeps_text_as_text(browser, reports, kind, width):
    folder, metrics = reports[kind]
    page, requests = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := (folder / "report.html").as_uri())
    assert requests == [address]
    assert f"catches {metrics.recall:.0%} of frauds" in page.inner_text("h1")
    assert page.inner_text(".figures dd") == f"{metrics.average_precision:.3f}"
    headings = page.locator("h2").all_inner_texts()
    assert (
        headings[:2] == ["Precision and recall", "What an alert budget buys"] and headings[-1] == "Model card"
    )
    assert ("Training" if kind == "job" else "Drift since training") in headings
    assert page.inner_text(".bars th") == HOSTILE and page.locator("img, script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    if width == 1280:
        assert not any(
            page.locator(".scroll").evaluate_all("all => all.map(e => e.scrollWidth > e.clientWidth)")
        )
    assert page.locator("polyline").first.bounding_box()["width"] > 200
    assert re.fullmatch(r"0\.\d+ to [01]\.\d+", page.inner_text(".interval"))
    assert re.fullmatch(r"[0-9a-f]{16}", page.inner_text(".names code"))


@pytest.mark.parametrize(
    ("kind", "headline"),
    [("drift", "have drifted"), ("unvalidated", "No rows were held out"), ("chance", "shows no skill")],
)
def test_a_report_claims_nothing_that_was_not_measured(browser, reports, kind, headline):
    page = browser.new_page(viewport={"width": 360, "height": 800})
    page.goto((reports["folder"] / kind / "report.html").as_uri())
    assert headline in page.inner_text("h1") and "catches" not in page.inner_text("h1")
    assert page.locator(".figures").count() == (kind == "chance") and page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
