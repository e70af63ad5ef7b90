"""The noise in real totals, what a whole job costs, and an audit with planted rows."""

import math
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from fedfraud_client.gate import Gate
from fedfraud_client.key_epoch import Epoch
from fedfraud_client.transport.app import client_app
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features import quantile_grid
from fedfraud_common.features.columns import Kind
from fedfraud_common.features.grid_kernels import number_keys
from fedfraud_common.features.schema import Input
from fedfraud_common.job import make_job
from fedfraud_common.protocol import flower
from fedfraud_common.protocol.layout import Scope
from fedfraud_common.protocol.private_questions import BITS, CountLabels, CountValues
from fedfraud_common.protocol.questions import CountHolders, CountRows, GrowLocalTrees, Question
from fedfraud_common.secagg import gaussian
from fedfraud_server.grids.in_process import InProcessGrid
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.secagg.federation import Federation
from support import Consortium, payments, thirds

DELTA = 1e-6
STARTS = int(number_keys(np.ones(1))[0]) + quantile_grid.cell_width(2) * np.arange(128)
CELLS = quantile_grid.subcells(STARTS, 3).ravel()
EVERY_CELL = {"level": 3, "inputs": [Input(column="amount", view="number")], "starts": [STARTS]}
ELSEWHERE = pd.DataFrame({"amount": [-1.5, -2.5] * 20, "fraud": [0, 1] * 20})


@contextmanager
def federation_of(consortium, job_id="job", **settings):
    gates = {flower.node_id(name): Gate(site) for name, site in consortium.sites.items()}
    job = make_job({"label": "fraud", **settings})
    with InProcessGrid(client_app(lambda context: gates[context.node_id]), gates) as grid:
        federation = Federation(grid, job_id, job, consortium.roster, Progress())
        federation.use_columns({"fraud": Kind.LABEL, "amount": Kind.NUMBER})
        yield federation


def epsilon_of_zcdp(rho):
    """The conversion in "The Discrete Gaussian for Differential Privacy", solved for ε."""

    def at_order(order):
        return order * rho + math.log1p(-1 / order) - (math.log(DELTA) + math.log(order)) / (order - 1)

    return optimize.minimize_scalar(at_order, bounds=(1.001, 5000), method="bounded").fun


def epsilon_of_gaussian(shift):
    """Exactly, for a shift in deviations: "Improving the Gaussian Mechanism for Differential Privacy"."""

    def delta(epsilon):
        return stats.norm.cdf(shift / 2 - epsilon / shift) - math.exp(epsilon) * stats.norm.cdf(
            -shift / 2 - epsilon / shift
        )

    return optimize.brentq(lambda epsilon: delta(epsilon) - DELTA, 0, 100)


@pytest.mark.parametrize(("colluders", "excess"), [(1, 3 / 2), (2, 3), (7, 3)])
def test_the_noise_in_a_total_is_gaussian_with_the_stated_variance(tmp_path, colluders, excess):
    with federation_of(Consortium(tmp_path, [ELSEWHERE] * 3), epsilon=1, colluders=colluders) as federation:
        first, second = (federation.sum(CountValues(share=0.5, **EVERY_CELL))["units"].ravel() for _ in "12")
    rho = optimize.brentq(lambda rho: epsilon_of_zcdp(rho) - 1, 1e-4, 1) / 2
    noise = np.r_[first, second] / math.sqrt(excess / (2 * rho))
    assert noise.var() == pytest.approx(1, abs=0.09) and stats.kstest(noise, "norm").pvalue > 1e-7
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.09, "a question that is asked again needs fresh noise"


@pytest.mark.parametrize(
    "job", [{"model": "boost"}, {"model": "logistic", "validation": 0.2}, {"entity": "card"}]
)
def test_a_whole_jobs_epsilon_agrees_with_an_independent_formula(tmp_path, monkeypatch, job):
    deviations, with_noise = [], gaussian.with_noise
    monkeypatch.setattr(
        gaussian, "with_noise", lambda words, each: deviations.append(each) or with_noise(words, each)
    )
    table = payments(9000).assign(card=lambda rows: 4 * 10**15 + rows.index // 6 * 3 + rows.index % 3)
    consortium = Consortium(tmp_path, thirds(table.rename(columns={"card": "card_number"})))
    consortium.train(epsilon=2, **job | ({"entity": "card_number"} if "entity" in job else {}))
    requests = (flower.parts_of(request) for request, reply in consortium.grid.exchanges)
    questions = [Question.unpack(parts[-1]) for parts in requests if len(parts) > 1]
    sensitivities = [each.layout(Scope(None, 3)).segments[0].sensitivity * 2**BITS for each in questions]
    # Each question stands three times, once for each site; the two honest sites' noise protects a row.
    shift = math.sqrt(sum((a / b) ** 2 for a, b in zip(sensitivities, deviations, strict=True)) / 3 / 2)
    assert epsilon_of_gaussian(shift) < epsilon_of_zcdp(shift**2 / 2) <= 2
    assert epsilon_of_zcdp(shift**2 / 2) > 1.9
    for site in consortium.sites.values():
        spent = gaussian.epsilon_of(site.ledger.periods()[-1].rho, DELTA)
        assert spent == pytest.approx(epsilon_of_zcdp(shift**2 / 2), rel=1e-4)


@pytest.mark.parametrize(("noise_factor", "is_caught"), [(1, False), (0.5, True)])
def test_an_audit_with_planted_rows_finds_no_more_than_epsilon_unless_the_noise_is_halved(
    tmp_path, monkeypatch, noise_factor, is_caught
):
    """The coordinator spends all on the question that shows the rows best, and bank-c gives its noise away.

    The planted rows are seeded and the noise is real, so the error rates' bounds are at one in a million.
    """
    is_planted = np.random.default_rng(0).random(len(CELLS)) < 0.5
    amounts = quantile_grid.key_numbers(CELLS[is_planted] + quantile_grid.cell_width(3) // 2)
    planted = pd.concat([ELSEWHERE, pd.DataFrame({"amount": amounts.astype(float), "fraud": 0})])
    given_away, hide, with_noise = {}, Epoch.hide, gaussian.with_noise
    monkeypatch.setattr(gaussian, "with_noise", lambda words, each: with_noise(words, each * noise_factor))
    monkeypatch.setattr(
        Epoch,
        "hide",
        lambda self, words, *rest: hide(self, given_away.setdefault(self._name, words).copy(), *rest),
    )
    with federation_of(Consortium(tmp_path, [planted, ELSEWHERE, ELSEWHERE]), epsilon=4) as federation:
        seen = federation.sum(CountValues(share=1, **EVERY_CELL))["units"].ravel()
    is_wrong = (seen - given_away["bank-c"][:-1] / 2**BITS > 0.5) != is_planted
    worst_rates = [
        stats.beta.ppf(1 - 1e-6, wrong.sum() + 1, (~wrong).sum())
        for wrong in (is_wrong[is_planted], is_wrong[~is_planted])
    ]
    found = epsilon_of_gaussian(-stats.norm.ppf(worst_rates).sum())
    assert found > 1 and (found > 4) == is_caught


@pytest.mark.parametrize("question", [CountRows(), CountHolders(), GrowLocalTrees(round=1, count=1)])
def test_a_question_without_a_sensitivity_is_refused(tmp_path, question):
    consortium = Consortium(tmp_path, [ELSEWHERE] * 3, allow=["local-trees"])
    with (
        federation_of(consortium, epsilon=1) as federation,
        pytest.raises(FedfraudError, match="cannot cover"),
    ):
        federation.sum(question)


def test_a_job_gets_no_answer_past_its_epsilon_even_from_a_restarted_site(tmp_path):
    consortium, question = Consortium(tmp_path, [ELSEWHERE] * 3), CountLabels(share=0.4, weights=(1, 1))
    with federation_of(consortium, epsilon=1) as federation:
        federation.sum(question), federation.sum(question)
    consortium.sites = {name: type(site)(site.path) for name, site in consortium.sites.items()}
    with federation_of(consortium, epsilon=1) as federation:
        assert federation.offers()["bank-a"].spent == pytest.approx(0.8)
        with pytest.raises(FedfraudError, match="all the answers that the job's `epsilon` pays for"):
            federation.sum(question)


def test_a_private_question_is_no_way_to_an_answer_without_noise(tmp_path):
    with (
        federation_of(Consortium(tmp_path, [ELSEWHERE] * 3)) as federation,
        pytest.raises(FedfraudError, match="understand"),
    ):
        federation.sum(CountLabels(share=1, weights=(1, 1)))
