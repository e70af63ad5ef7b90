"""Raw payments at shops, some of them compromised, and the job that learns from them."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2026-01-01")
RAW_JOB = {
    "label": "fraud",
    "id": "payment_id",
    "entity": "card_id",
    "time": "time",
    "amount": "amount",
    "history": True,
    "signals": ["shop_id"],
    "label_delay": 2,
}


def raw_payments(rows=12_000, seed=0, days=60):
    """Fraud is any payment at a shop in its bad three weeks, or one far above its card's habit.

    So neither kind shows in a row's own columns.
    """
    random = np.random.default_rng(seed)
    cards, shops = rows // 25, 150
    card, shop = random.integers(cards, size=rows), random.integers(shops, size=rows)
    seconds = np.sort(random.integers(days * 86400, size=rows))
    since_compromised = seconds / 86400 - random.uniform(-21, 8 * days, shops)[shop]
    splurge = random.random(rows) < 0.015
    amount = random.lognormal(4, 1.5, cards)[card] * random.lognormal(0, 0.2, rows) * np.where(splurge, 8, 1)
    return pd.DataFrame(
        {
            "payment_id": [f"P{number:07}" for number in range(rows)],
            "card_id": [f"C{number:05}" for number in card],
            "shop_id": [f"S{number:03}" for number in shop],
            "time": START + pd.to_timedelta(seconds, "s"),
            "amount": amount.round(2),
            "fraud": (splurge | ((since_compromised > 0) & (since_compromised < 21))).astype(int),
        }
    )


def by_card(table, banks=3):
    owners = table.card_id.str[1:].astype(int) % banks
    return [table[owners == bank] for bank in range(banks)]
