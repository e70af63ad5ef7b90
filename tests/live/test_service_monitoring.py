"""What `/metrics` says of the served model and of a challenger."""

import numpy as np
import psutil
import pytest

import fedfraud
from serving import as_records, metric
from support import eventually, payments, run

TABLE = payments(600, 1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitoring")
    fedfraud.simulate(payments().drop(columns="risk"), "fraud", trees=16).model.save(folder / "live")
    fedfraud.simulate(payments(), "fraud", model="logistic").model.save(folder / "new")
    return folder


def test_the_scores_histogram_and_each_fields_gaps_and_unseen_values(client, folder):
    table = TABLE.copy()
    table.loc[:59, "channel"], table.loc[60:89, "channel"], table.loc[:5, "time"] = "new app", None, None
    records = as_records(table)
    for batch in (*([record] for record in records[:140]), records[140:]):
        client.post("/score", json={"records": batch})

    scores = fedfraud.load(folder / "live").score(table).score
    for bound in ("0.03", "0.2", "+Inf"):
        assert metric(client, "fedfraud_score_bucket", le=bound) == (scores <= float(bound)).sum()
    assert metric(client, "fedfraud_score_sum") == pytest.approx(scores.sum())
    for field in ("time", "amount", "noise", "channel"):
        gaps, unseen = table[field].isna(), table[field] == "new app"
        assert metric(client, "fedfraud_field_gaps_total", field=field) == gaps.sum()
        assert metric(client, "fedfraud_field_gap_rate", field=field) == pytest.approx(gaps.mean())
        assert metric(client, "fedfraud_field_unseen_total", field=field) == unseen.sum()
        assert metric(client, "fedfraud_field_unseen_rate", field=field) == pytest.approx(unseen.mean())


def test_a_challenger_is_compared_and_cannot_harm_the_service(client, folder):
    live, records = folder / "live", as_records(TABLE)
    ours, theirs = (fedfraud.load(folder / name).score(TABLE) for name in ("live", "new"))
    assert "'risk'" in run("switch", live, folder / "new", "--shadow", ok=False)
    run("switch", live, folder / "new", "--shadow", "--force")
    version = eventually(lambda: client.get("/health").json().get("shadow"))

    results = client.post("/score", json={"records": [*records, records[0] | {"risk": "high"}]}).json()[
        "results"
    ]
    assert [result["score"] for result in results[:-1]] == ours.score.tolist()
    eventually(lambda: metric(client, "fedfraud_shadow_records_total") == len(TABLE))
    assert metric(client, "fedfraud_shadow_skipped_total", why="unreadable") == 1
    sides = ("challenger", "served", "both")
    alerts = [metric(client, "fedfraud_shadow_alerts_total", by=side) for side in sides]
    assert alerts == np.bincount(2 * ours.alert + theirs.alert)[1:].tolist()
    assert metric(client, "fedfraud_shadow_score_sum") == pytest.approx(theirs.score.sum())

    (challenger,) = psutil.Process(client.process.pid).children()
    challenger.kill()

    def is_comparing_afresh():
        assert client.post("/score", json={"records": records[:1]}).is_success
        return 0 < (metric(client, "fedfraud_shadow_records_total") or 0) < len(TABLE)

    eventually(is_comparing_afresh)

    run("switch", live, folder / "new", "--force")
    eventually(lambda: client.get("/health").json() == {"status": "ok", "model": version})
    eventually(lambda: not psutil.Process(client.process.pid).children())
    assert "no model in its shadow" in run("switch", live, "--shadow", "--back", ok=False)
