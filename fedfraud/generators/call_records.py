"""Generated call detail records in the Sichuan layout. Each operator sees mostly its own kind of fraud."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfraud_common.arrays import Array

SCHEMES = ("robocalls", "one ring", "SIM box")

_START = np.datetime64("2026-03-02T00:00:00")
_DAYS = 28
_FRAUD_SHARE = 0.06
_BUSINESS_SHARE = 0.12
_CITIES = np.array(["north", "south", "east", "west", "harbour", "hills", ""])

# Calls against the usual, outgoing share, share to strangers, seconds, hour, handsets and cities.
_HABITS = np.array(
    [
        (1.0, 0.50, 0.25, 90, 16, 1.3, 2.5),  # People.
        (2.0, 0.65, 0.70, 60, 13, 1.5, 3.0),  # Couriers and salespeople, who look a little like fraud.
        (2.2, 0.88, 0.88, 28, 13, 1.5, 1.5),
        (1.0, 0.65, 0.75, 22, 22, 1.3, 2.0),
        (1.5, 0.75, 0.55, 170, 16, 3.5, 1.0),
    ]
)


def _numbers(prefix: str, places: Array) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pc.utf8_lpad(pa.array(places).cast(pa.string()), 8, "0"), "")


def call_records(
    subscribers: int, records: int, seed: int, operator: int | None = None
) -> tuple[pa.Table, pa.Table]:
    """The records, and the subscribers with their labels. Operator None has every scheme alike.

    The subscribers' column `scheme` gives the label away, so an operator's own file must go without it.
    """
    random = np.random.default_rng([seed, 0 if operator is None else operator + 1])
    shares = np.ones(3) if operator is None else np.where(np.arange(3) == operator % 3, 1, 0.02)
    odds = [1 - _FRAUD_SHARE - _BUSINESS_SHARE, _BUSINESS_SHARE, *(shares / shares.sum() * _FRAUD_SHARE)]
    group = np.sort(random.choice(len(_HABITS), subscribers, p=odds))
    volume, outgoing, strangers, seconds, hour, handsets, cities = (
        _HABITS[group] * random.lognormal(0, 0.16, (subscribers, 7))
    ).T
    own = random.choice(subscribers, records, p=volume / volume.sum())

    # Friends are near each other in `group`'s order, so a ring of fraudsters calls within itself.
    friend = (own + random.geometric(0.25, records) * random.choice([-1, 1], records)) % subscribers
    stranger = random.integers(4 * subscribers, size=records)  # Most are other operators' subscribers.
    other = np.where(random.random(records) < strangers[own], stranger, friend)
    number = np.r_[random.permutation(subscribers), np.arange(subscribers, 4 * subscribers)]
    prefix = f"+0{9 if operator is None else operator}"
    start = random.integers(_DAYS, size=records) * 86400 + random.normal(hour[own], 3.5) % 24 * 3600
    calls = pa.table(
        {
            "phone_no_m": _numbers(prefix, number[own]),
            "opposite_no_m": _numbers(prefix, number[other]),
            "calltype_id": np.where(
                random.random(records) < outgoing[own], 1, np.where(random.random(records) < 0.03, 3, 2)
            ),
            "start_datetime": _START + start.astype("timedelta64[s]"),
            "call_dur": np.ceil(random.exponential(seconds[own])).astype(np.int64),
            "city_name": pa.array(_CITIES).take(
                (own + (random.random(records) * cities[own]).astype(np.int64)) % len(_CITIES)
            ),
            "imei_m": _numbers(
                "35", 10 * number[own] + (random.random(records) * handsets[own]).astype(np.int64)
            ),
        }
    )
    order = np.argsort(number[:subscribers])
    people = pa.table(
        {
            "phone_no_m": _numbers(prefix, np.arange(subscribers)),
            "months_active": np.ceil(random.exponential(np.where(group > 1, 20, 36)))[order],
            "label": (group > 1).astype(np.int8)[order],
            "scheme": np.array(["", "", *SCHEMES])[group][order],
        }
    )
    return calls, people
