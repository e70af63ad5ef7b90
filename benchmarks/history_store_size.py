"""What the service's history takes for `[CARDS]` cards, a million unless told, in each store.

Each card pays as often as the Handbook's do, at one signal key, for all of the 37 days that are kept.
"""

import sys

import numpy as np
import psutil
import redis

from fedfraud.scoring.serving.card_history import LATE_SECONDS, CardHistory
from fedfraud.scoring.serving.stores import open_store
from fedfraud_common.features.history import MEMORY_SECONDS, Payments
from fedfraud_common.features.recipe import Recipe
from harness import redis_server, scratch

RECIPE = Recipe(time="time", entity="card", amount="amount", signals=("terminal",))
PAYMENTS_A_DAY = 1.92
_CARDS_AT_ONCE = 10_000


def fill(place, cards):
    """Return how many payments were stored."""
    history, random = (
        CardHistory(open_store(place), RECIPE, "only a benchmark's key"),
        np.random.default_rng(0),
    )
    span, total = MEMORY_SECONDS + LATE_SECONDS, 0
    for first in range(1, cards + 1, _CARDS_AT_ONCE):
        rates = random.uniform(0, 2 * PAYMENTS_A_DAY, _CARDS_AT_ONCE)
        counts = random.poisson(rates * span / 86400).clip(1)
        owners = np.arange(first, first + _CARDS_AT_ONCE, dtype=np.uint64).repeat(counts)
        keys, ids = random.integers(1, 2**63, (2, len(owners)), np.uint64)
        instants = 1.5e9 + span * random.random(len(owners))
        history.warm(Payments(owners, instants, random.lognormal(3, 1, len(owners)), [keys], ids))
        total += len(owners)
    return total


def main(cards=1_000_000):
    with scratch() as folder:
        payments = fill(str(folder / "state"), cards)
        disk = sum(path.stat().st_size for path in (folder / "state").iterdir())
        memory = psutil.Process().memory_info().rss
        print(f"{cards:,} cards, {payments:,} payments")
        print(
            f"Embedded: {disk / 1e9:.2f} GB on disk, and this process holds {memory / 1e9:.2f} GB", flush=True
        )
    with scratch() as folder, redis_server(folder, durable=False) as url:
        fill(url, cards)
        print(f"Redis: {redis.Redis.from_url(url).info('memory')['used_memory_rss'] / 1e9:.2f} GB of memory")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
