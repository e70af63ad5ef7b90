"""A site's privacy budget."""

import pytest
from typer.testing import CliRunner

from fedfraud.cli import client
from fedfraud_client.folder import LEDGER, SiteFolder
from fedfraud_client.gate import Gate
from fedfraud_client.privacy.ledger import LedgerFile
from fedfraud_client.transport.app import client_app
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import make_job
from fedfraud_common.protocol import flower
from fedfraud_server.grids.in_process import InProcessGrid
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.secagg.preflight import dry_run
from support import Consortium, payments, thirds

JOB = {"model": "logistic", "rounds": 3}


def banks(root, **settings):
    table = payments(6000)
    return Consortium(root, thirds(table.assign(card_number=4 * 10**15 + table.index)), **settings)


def sums_sent(site):
    return sum(entry.reply == "masked sum" for entry, _ in site.audit.verified())


def budget_command(site, *options):
    result = CliRunner().invoke(client.app, ["budget", str(site.path), *options], catch_exceptions=False)
    return " ".join(result.output.split())


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({}, "takes only jobs with `epsilon`"),
        ({"epsilon": 2.1, "colluders": 2}, "too little privacy budget"),
        ({"epsilon": 1}, "more `colluders`"),
    ],
)
def test_a_job_that_the_site_does_not_cover_is_refused_before_any_reply(tmp_path, job, words):
    consortium = banks(tmp_path, budget=2, colluders=2)
    with pytest.raises(FedfraudError, match=f"bank-a, bank-b, bank-c: .*{words}"):
        consortium.train(**JOB, **job)
    site = consortium.sites["bank-a"]
    assert next(site.audit.verified())[0].reply.startswith("error") and not sums_sent(site)
    assert site.notes.get(next(site.audit.verified())[0].job) is None


def test_jobs_add_up_until_the_site_opens_a_new_period(tmp_path):
    consortium = banks(tmp_path, budget=3)
    site = consortium.sites["bank-a"]
    for job_id in ("first", "second"):
        consortium.train(job_id=job_id, epsilon=2, **JOB)
    assert len(site.ledger.periods()[0].charges) == (sent := sums_sent(site))
    shown = budget_command(site)
    assert "first" in shown and "second" in shown and "has spent ε = 2.86" in shown and "budget is 3" in shown
    assert "private-sum-gradients 3" in budget_command(site, "--job", "first")
    with pytest.raises(FedfraudError, match="too little privacy budget"):
        consortium.train(epsilon=2, **JOB)
    assert sums_sent(site) == sent
    for each in consortium.sites.values():
        assert "has spent ε = 0 " in budget_command(each, "--new-period")
    consortium.train(epsilon=3, **JOB)
    assert "in all 2 periods, ε = 4.2" in budget_command(site)


def test_a_period_keeps_one_unit(tmp_path):
    consortium = banks(tmp_path, budget=10)
    consortium.train(epsilon=2, **JOB)
    with pytest.raises(FedfraudError, match="for another unit"):
        consortium.train(epsilon=2, entity="card_number", **JOB)


def test_a_dry_run_says_what_the_job_would_cost_and_costs_nothing(tmp_path):
    consortium, notes = banks(tmp_path, budget=3), []
    consortium.train(epsilon=2, **JOB)
    gates = {flower.node_id(name): Gate(site) for name, site in consortium.sites.items()}
    sent, nodes = (
        sums_sent(site := consortium.sites["bank-b"]),
        {name: flower.node_id(name) for name in consortium.sites},
    )
    with InProcessGrid(client_app(lambda context: gates[context.node_id]), gates) as grid:
        fits, too_much = (
            dry_run(
                grid,
                make_job({"label": "fraud", "epsilon": each}),
                consortium.roster,
                nodes,
                Progress(notes.append),
            )
            for each in (2, 3)
        )
    assert not fits and len(too_much) == 3 and "too little privacy budget" in too_much[0]
    assert (
        notes[1].text
        == "bank-b: the job would take the ε that it has spent from 1.96 to 2.89, of its budget of 3"
    )
    assert sums_sent(site) == sent


def test_a_torn_last_line_is_replaced_and_any_other_damage_stops_all_answers(tmp_path):
    job, path = make_job({"label": "fraud", "epsilon": 1}), tmp_path / LEDGER
    LedgerFile(path).charge("job", job, "question", 0.001, None)
    line = path.read_bytes()
    path.write_bytes(line + line[:-9])
    LedgerFile(path).charge("job", job, "question", 0.002, None)
    assert [charge.rho for charge in LedgerFile(path).periods()[0].charges] == [0.001, 0.002]
    path.write_bytes(line[9:] + line)
    with pytest.raises(FedfraudError, match="is damaged"):
        LedgerFile(path).charge("job", job, "question", 0.001, None)


def test_no_answer_leaves_if_the_ledger_cannot_be_written(tmp_path, monkeypatch):
    def full(self, line):
        raise OSError("no space left on device")

    monkeypatch.setattr(LedgerFile, "_add", full)
    consortium = banks(tmp_path)
    with pytest.raises(FedfraudError, match="disk may be full"):
        consortium.train(epsilon=1, **JOB)
    assert not sums_sent(consortium.sites["bank-a"])


def test_init_takes_a_budget(tmp_path):
    payments(200).to_csv(data := tmp_path / "rows.csv", index=False)
    arguments = ["init", str(tmp_path / "site"), "--name", "bank", "--data", str(data), "--budget", "2.5"]
    assert CliRunner().invoke(client.app, arguments).exit_code == 0
    assert SiteFolder(tmp_path / "site").policy().budget == 2.5
