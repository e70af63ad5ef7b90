"""Whether a model is of any use: better than chance, and able to alert."""

import math

from fedfraud_common.limits import MIN_ROWS
from fedfraud_common.metrics.curves import Curve, Metrics

_DEVIATIONS = 3
"""More than the usual two, since validation rows have also chosen the best of many rounds."""
_BEYOND_CHANCE = 12


def surprise(share: float, rows: float, expected: float) -> float:
    """Minus the log of Chernoff's bound on the chance of a share as far from `expected` as this one."""
    sides = ((share, expected), (1 - share, 1 - expected))
    return rows * sum(seen * math.log(seen / max(due, 1e-12)) for seen, due in sides if seen > 0)


def lacks_skill(curve: Curve, clustering: float = 1) -> bool:
    """Whether there are enough rows to tell, and a random ranking could have done as well on them.

    Each `clustering` frauds count as one. A model that finds one small kind of fraud has a ROC-AUC near
    0.5, so the highest scores are tested too.
    """
    if min(curve.frauds, curve.legitimate) < MIN_ROWS:
        return False
    frauds = max(curve.frauds / clustering, MIN_ROWS)
    deviation = math.sqrt((1 / frauds + 1 / curve.legitimate) / 12)  # Of the Mann-Whitney statistic.
    if (curve.roc_auc or 0) > 0.5 + _DEVIATIONS * deviation:
        return False
    rows = curve.frauds + curve.legitimate
    tops = ((budget.recall or 0, budget.alerts / rows) for budget in curve.budgets())
    return not any(caught > due and surprise(caught, frauds, due) > _BEYOND_CHANCE for caught, due in tops)


def no_skill_warning(metrics: Metrics, rows: str) -> str:
    """What to tell of a model that `lacks_skill` on these `rows`, such as "validation rows"."""
    return (
        f"The model shows no skill: on the {rows} it is no better than chance could be (ROC-AUC "
        f"{metrics.roc_auc:.2f} with {metrics.frauds:,} frauds). Do not act on its alerts"
    )


def no_alerts_warning(curve: Curve, metrics: Metrics, rows: str, alert_rate: float | None) -> str | None:
    """What to tell of a model whose threshold, fitted to these `rows`, lets none of them alert."""
    if metrics.alert_rate:
        return None
    tied = curve.alerts[curve.alerts > 0][0] / curve.alerts[-1]
    if alert_rate and tied > alert_rate:
        return (
            f"The model never alerts: {100 * tied:.2g}% of the {rows} share its highest score, which is more "
            f"than an `alert_rate` of {alert_rate:g} allows. Raise that, or train a model with finer scores"
        )
    return f"The model never alerts on the {rows}: none reaches its threshold. Set an `alert_rate`"
