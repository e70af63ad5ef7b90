"""Generated card payments. Each bank sees mostly its own kinds of fraud, and all see the same merchants."""

import numpy as np
import pyarrow as pa

from fedfraud_common.arrays import Array, Ints

SCHEMES = ("card testing", "counterfeit", "takeover", "gift cards", "stolen card", "travel")
SKIMMING = "skimming"

_CATEGORIES = np.array(
    ["grocery", "fuel", "restaurant", "clothing", "digital", "electronics", "cash", "gift cards", "travel"]
)
_CATEGORY_SHARES = (0.29, 0.12, 0.17, 0.1, 0.12, 0.05, 0.08, 0.03, 0.04)
_USUAL_AMOUNTS = np.array([35, 50, 28, 60, 9, 160, 90, 40, 260])
_ONLINE_SHARES = np.array([0.1, 0, 0.15, 0.4, 1, 0.55, 0, 0.5, 0.85])
_COUNTRIES = np.array(["DE", "FR", "NL", "ES", "IT", "GB", "US", "TH", "BR"])
_START = np.datetime64("2026-03-02T00:00:00")
_DAYS, _MONTH = 60, 30
NEXT_MONTH = _START + np.timedelta64(_DAYS, "D")
_PAYMENTS_A_CARD = 50
_FRAUD_SHARE = 0.008
_FRAUDS_A_CARD = 2
_MERCHANTS_A_CATEGORY = 1000
_DAYS_COMPROMISED = 20
_SHARE_AT_COMPROMISED = 0.3
_SKIMMED_CATEGORY, _SKIMMED_SHARE = "grocery", 0.004

# Category, channel, abroad, typical amount, typical hour, and typical seconds between the payments.
_PATTERNS = {
    "card testing": ("digital", "online", True, 1.3, 14, 90),
    "counterfeit": ("cash", "stripe", True, 320, 11, 900),
    "takeover": ("electronics", "online", False, 900, 3, 2400),
    "gift cards": ("gift cards", "online", False, 260, 19, 600),
    "stolen card": ("fuel", "contactless", False, 47, 1, 500),
    "travel": ("travel", "online", True, 1500, 6, 3000),
}


def card_payments(rows: int, seed: int, bank: int | None = None, *, next_month: bool = False) -> pa.Table:
    """In order of time. Bank b has schemes 2b and 2b + 1 and hardly any other; None has all alike.

    `next_month` adds half as many rows again from `NEXT_MONTH` on, in which every scheme turns up.
    The column `scheme` gives the label away, so a bank's own file must go without it.
    """
    random = np.random.default_rng([seed, 0 if bank is None else bank + 1])
    cards = max(1, rows // _PAYMENTS_A_CARD)
    victims = int(rows * _FRAUD_SHARE / _FRAUDS_A_CARD)
    shares = (
        np.ones(len(SCHEMES)) if bank is None else np.where(np.arange(len(SCHEMES)) // 2 == bank % 3, 1, 0.01)
    )
    schemes = random.choice(len(SCHEMES), victims, p=shares / shares.sum())
    days = _DAYS + _MONTH if next_month else _DAYS
    parts = [
        _honest(random, (rows - victims * _FRAUDS_A_CARD) * days // _DAYS, cards, range(days)),
        _frauds(random, schemes, cards, range(_DAYS)),
    ]
    if next_month:
        later = random.integers(len(SCHEMES), size=victims * _MONTH // _DAYS)
        parts.append(_frauds(random, later, cards, range(_DAYS, days)))
    order = np.argsort(np.concatenate([part["second"] for part in parts]), kind="stable")
    columns = {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
    numbers, ages = 4 * 10**15 + random.integers(10**15, size=cards), random.integers(10, 1500, cards)
    is_fraud = columns["scheme"] != ""
    cashed_out = is_fraud & (random.random(len(order)) < _SHARE_AT_COMPROMISED)
    merchants = random.integers(_MERCHANTS_A_CATEGORY, size=len(order))
    merchants[cashed_out] = _compromised(seed, columns["second"])[cashed_out]
    return pa.table(
        {
            "payment_id": np.arange(1, len(order) + 1),
            "card_number": numbers[columns["card"]],
            "time": _START + columns["second"].astype("timedelta64[s]"),
            "amount": columns["amount"].round(2),
            **{name: columns[name] for name in ("category", "channel", "country", "scheme")},
            "merchant_id": _merchant_ids(columns["category"], merchants),
            "card_age_days": ages[columns["card"]],
            "is_fraud": is_fraud.astype(np.int8),
        }
    )


def with_skimming(payments: pa.Table, seed: int) -> pa.Table:
    """Turn a few ordinary payments into frauds at a compromised shop. Only their merchant gives them away."""
    seconds = (payments["time"].to_numpy() - _START).astype(np.int64)
    category, scheme = (payments[name].to_numpy() for name in ("category", "scheme"))
    chosen = np.random.default_rng([seed, seconds.sum()]).random(len(seconds)) < _SKIMMED_SHARE
    chosen &= (category == _SKIMMED_CATEGORY) & (scheme == "")
    shops = _merchant_ids(category, _compromised(seed, seconds))
    for name, value in (("scheme", np.array(SKIMMING)), ("merchant_id", shops), ("is_fraud", np.array(True))):
        column = pa.array(np.where(chosen, value, payments[name].to_numpy()))
        payments = payments.set_column(payments.column_names.index(name), name, column)
    return payments


def _compromised(seed: int, seconds: Ints) -> Ints:
    """Which merchant of a category is compromised at each time. It is the same one at every bank."""
    turns = np.random.default_rng(seed).permutation(_MERCHANTS_A_CATEGORY)
    merchants: Ints = turns[seconds // (_DAYS_COMPROMISED * 86400)]
    return merchants


def _merchant_ids(categories: Array, merchants: Ints) -> Array:
    places = (categories[:, None] == _CATEGORIES).argmax(axis=1)
    return np.char.add("M", (10_000 + places * _MERCHANTS_A_CATEGORY + merchants).astype(str))


def _seconds(random: np.random.Generator, hours: Array, days: range) -> Ints:
    starts = random.integers(days.start, days.stop, size=len(hours)) * 86400
    seconds: Ints = (starts + hours % 24 * 3600).astype(np.int64)
    return seconds


def _countries(random: np.random.Generator, abroad: Array) -> Array:
    return _COUNTRIES[np.where(abroad, random.integers(1, len(_COUNTRIES), len(abroad)), 0)]


def _honest(random: np.random.Generator, rows: int, cards: int, days: range) -> dict[str, Array]:
    card = random.integers(cards, size=rows)
    category = random.choice(len(_CATEGORIES), rows, p=_CATEGORY_SHARES)
    in_person = random.choice(["chip", "contactless", "stripe"], rows, p=(0.5, 0.45, 0.05))
    return {
        "card": card,
        "second": _seconds(random, random.normal(15, 4.2, rows), days),
        "amount": _USUAL_AMOUNTS[category]
        * random.lognormal(0, 0.3, cards)[card]
        * random.lognormal(0, 0.65, rows),
        "category": _CATEGORIES[category],
        "channel": np.where(random.random(rows) < _ONLINE_SHARES[category], "online", in_person),
        "country": _countries(random, random.random(rows) < 0.12),
        "scheme": np.full(rows, ""),
    }


def _frauds(random: np.random.Generator, schemes: Ints, cards: int, days: range) -> dict[str, Array]:
    """Each victim's card is used a few times in quick succession."""
    category, channel, abroad, amount, hour, pause = (
        np.array(field)[schemes] for field in zip(*map(_PATTERNS.get, SCHEMES), strict=True)
    )
    victim = np.arange(len(schemes)).repeat(_FRAUDS_A_CARD)
    delays = random.exponential(pause[:, None], (len(schemes), _FRAUDS_A_CARD)).cumsum(axis=1).ravel()
    return {
        "card": random.integers(cards, size=len(schemes))[victim],
        "second": _seconds(random, random.normal(hour, 1.5), days)[victim] + delays.astype(np.int64),
        "amount": amount[victim] * random.lognormal(0, 0.35, len(victim)),
        "category": category[victim],
        "channel": channel[victim],
        "country": _countries(random, abroad)[victim],
        "scheme": np.array(SCHEMES)[schemes][victim],
    }
