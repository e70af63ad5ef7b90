"""What has changed since training, told without labels.

The population stability index looks at tenths of the rows, so it misses a feed that dies in the one
row of a hundred where it mattered. Gaps, unseen values, tails and the alert rate have tests of their own.
A change is reported only if it is large, and also too large for chance in this many rows.
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from fedfraud.evaluation.scored import Scored
from fedfraud.evaluation.wording import percent, rounded
from fedfraud_common import parallel
from fedfraud_common.arrays import Array, Floats
from fedfraud_common.features.schema import Feature
from fedfraud_common.metrics.curves import FINE_CELLS, score_cells
from fedfraud_common.metrics.drift import Shares
from fedfraud_common.metrics.skill import surprise
from fedfraud_common.model import Model
from fedfraud_common.serialization import Record

MOVED = 0.25
"""The stability index beyond which a distribution has moved."""
SCORE = "the score"

_BEYOND_CHANCE = 12
_BEYOND_CHANCE_IF_CONSTANT = 6
_INDEX_BY_CHANCE = 40
"""The rows times the index is chi-squared, and with 15 runs it passes this once in 4,000 times."""
_TAIL = 0.05
_LEAST_IF_PRIVATE = 0.06
"""With `epsilon`, shares are interpolated from a few noisy counts, and may be off by some percent."""
_LEAST_CHANGE = 0.004
_GAPS_OF_A_COLD_START = 0.05
"""Each card's first payment in the training data has no history, and later exports have few such rows."""
_TAIL_ODDS, _GAP_ODDS, _ALERT_ODDS = 2.5, 3, 2


class Change(Record):
    column: str | None
    """None for the model's own score and alerts."""
    kind: Literal["constant", "gaps", "unseen", "shift", "tail", "alert rate"]
    text: str


class Drift(Record):
    score: float
    columns: dict[str, float]
    """Stability indexes, largest first."""
    changes: tuple[Change, ...]


def measure_drift(model: Model, scored: Scored) -> Drift:
    features, profile = model.encoder.features, model.profile
    bins, cells = model.encoder.bins(scored.values), score_cells(scored.margins, FINE_CELLS)

    def measure(place: int) -> tuple[float, Change | None]:
        shares = _as_known(model, profile.features[place])
        changes = _feature_changes(features[place], shares, scored.values[place], bins[place])
        return shares.stability_index(bins[place]), next(changes, None)

    indexes, changes = zip(*parallel.each(measure, range(len(features))), strict=True)
    order = np.argsort(indexes)[::-1]
    of_columns = sorted(filter(None, (changes[place] for place in order)), key=lambda c: c.kind != "constant")
    alerts = float(np.mean(model.probabilities(scored.margins) >= model.threshold))
    of_scores = (alert_rate_change(model, alerts, len(cells)), _shift(None, profile.scores, cells))
    return Drift(
        score=profile.scores.stability_index(cells),
        columns={features[place].name: round(indexes[place], 4) for place in order},
        changes=(*filter(None, of_scores), *of_columns),
    )


def _as_known(model: Model, shares: Shares) -> Shares:
    if not model.job.settings.get("epsilon"):
        return shares
    return shares.model_copy(update={"least": max(shares.least, _LEAST_IF_PRIVATE)})


def alert_rate_change(model: Model, rate: float, rows: int) -> Change | None:
    """The change, if a `rate` of alerts among `rows` is far from the one that the threshold was set for."""
    then = model.profile.alert_rate
    if then is None or not _differs(
        rate, rows, then, _as_known(model, model.profile.scores).least, _ALERT_ODDS
    ):
        return None
    text = f"The alert rate is {percent(rate)}, and was {percent(then)} when the threshold was set"
    return Change(column=None, kind="alert rate", text=text)


def _differs(now: float, rows: int, then: float, least: float, odds: float) -> bool:
    """Whether a share's odds have changed `odds` times, beyond chance. `then` is known to within `least`."""
    then = min(then + least / 2, 1 - least) if now > then else min(then - least / 2, 1 - least)
    low, high = sorted((now, max(then, 0)))
    return high * (1 - low) > odds * low * (1 - high) and surprise(now, rows, then) > _BEYOND_CHANCE


def _feature_changes(feature: Feature, shares: Shares, values: Floats, bins: Array) -> Iterator[Change]:
    """The most telling first."""
    name, rows = feature.name, len(bins)
    now, then = shares.count(bins) / rows, np.array(shares.shares)

    def changed(runs: slice, odds: float) -> str | None:
        seen, due = min(now[runs].sum(), 1), then[runs].sum()
        if abs(seen - due) < _LEAST_CHANGE or not _differs(seen, rows, due, shares.least, odds):
            return None
        before = percent(due) if due else f"under {percent(shares.least)}"
        return f"{percent(seen)} of rows, against {before} in training"

    if (found := changed(slice(1), _GAP_ODDS)) and now[0] > then[0]:
        if feature.view == "category":
            yield Change(column=name, kind="unseen", text=f"{name} is unseen, rare or blank in {found}")
        else:
            yield Change(column=name, kind="gaps", text=f"{name} is blank in {found}")
    if feature.view == "weekday":  # A day's export has one weekday, and that is no drift.
        return
    elsewhere = float(np.clip(then[now == 0].sum() - shares.least / 2, 0, 1))
    if (values == values[0]).all() and surprise(0, rows, elsewhere) > _BEYOND_CHANCE_IF_CONSTANT:
        text = f"{name} has gone constant, where at least {percent(elsewhere)} of training rows differed"
        yield Change(column=name, kind="constant", text=text)
    if found and now[0] < then[0] - _GAPS_OF_A_COLD_START and feature.view != "category":
        yield Change(column=name, kind="gaps", text=f"{name} is blank in {found}")
    if shift := _shift(name, shares, bins):
        yield shift
    if feature.view != "number" or shares.least > _TAIL:  # The tails are not known.
        return
    for cut in range(2, len(then)):
        bound = rounded(feature.bin_starts[shares.starts[cut - 1] - 1])
        for runs, side in ((slice(cut, None), f"{bound} or more"), (slice(1, cut), f"below {bound}")):
            if then[runs].sum() <= _TAIL and (found := changed(runs, _TAIL_ODDS)):
                yield Change(column=name, kind="tail", text=f"{name} is {side} in {found}")


def _shift(column: str | None, shares: Shares, bins: Array) -> Change | None:
    index = shares.stability_index(bins)
    if index <= max(MOVED, _INDEX_BY_CHANCE / len(bins)):
        return None
    text = f"The distribution of {column or SCORE} has moved: its stability index is {index:.2f}"
    return Change(column=column, kind="shift", text=text)
