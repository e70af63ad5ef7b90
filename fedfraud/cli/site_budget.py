"""`client budget`: what a site has spent of its privacy budget, and on what."""

from collections import defaultdict

from fedfraud.cli.display import show_table
from fedfraud_client.folder import SiteFolder
from fedfraud_client.privacy.ledger import Charge, Period
from fedfraud_common.job import DEFAULT_DELTA
from fedfraud_common.secagg.gaussian import epsilon_of, rho_within


def show_budget(site: SiteFolder, job: str | None) -> None:
    *earlier, period = site.ledger.periods()
    if job:
        charges = [charge for each in (*earlier, period) for charge in each.charges if charge.job == job]
        rows = _grouped(charges, "question").items()
        show_table(
            ["Question", "Answers", "Cost in zCDP"],
            ([name, str(len(of)), f"{_rho(of):.3g}"] for name, of in rows),
        )
        print(f"\nJob {job} has spent ε = {_epsilon(_rho(charges))}.")
        return
    if period.charges:
        show_table(
            ["Job", "Began", "Model", "Unit", "Answers", "ε by itself"],
            (
                [name, of[0].time, of[0].model, of[0].unit, str(len(of)), _epsilon(_rho(of))]
                for name, of in _grouped(period.charges, "job").items()
            ),
        )
        print()
    print(f"{_name(period)} has spent ε = {_epsilon(period.rho)} at δ = {DEFAULT_DELTA:g}.")
    if budget := site.policy().budget:
        left = rho_within(budget, DEFAULT_DELTA) - period.rho
        print(f"The budget is {budget:g}, which leaves room for one job of ε = {_epsilon(left)}.")
    else:
        print("site.toml sets no `budget`, so jobs without `epsilon` are taken too, and not counted.")
    if earlier:
        total = sum(each.rho for each in (*earlier, period))
        print(f"For a record that was here in all {len(earlier) + 1} periods, ε = {_epsilon(total)}.")


def _name(period: Period) -> str:
    return f"The period since {period.opened}" if period.opened else "The first period"


def _grouped(charges: list[Charge], key: str) -> dict[str, list[Charge]]:
    groups = defaultdict(list)
    for charge in charges:
        groups[getattr(charge, key)].append(charge)
    return groups


def _rho(charges: list[Charge]) -> float:
    return sum(charge.rho for charge in charges)


def _epsilon(rho: float) -> str:
    return f"{epsilon_of(rho, DEFAULT_DELTA):.3g}"
