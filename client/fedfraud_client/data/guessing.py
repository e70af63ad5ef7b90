"""Guessing a table's contract, once. What the user has declared stands."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pyarrow.compute as pc

from fedfraud_client.data import column_names, dates, kinds, numbers, times
from fedfraud_client.data.batches import is_text, lowered, share_matching, trimmed
from fedfraud_client.data.pii_screening import Verdict, screen
from fedfraud_client.data.table import Table
from fedfraud_common.features.columns import Kind, column_key
from fedfraud_common.features.contract import Contract, DeclaredKind, TimeUnit
from fedfraud_common.features.schema import DAY
from fedfraud_common.limits import MIN_ROWS

_DECLARED: dict[Kind, DeclaredKind] = {Kind.NUMBER: "number", Kind.CATEGORY: "category", Kind.TIME: "time"}
_PLACES = ("country", "nation", "region", "continent", "market", "iso", "land", "pays", "pais")
_LIKELIEST_ZONES = (
    "UTC",
    *(f"Etc/GMT{hours:+}" for hours in range(-14, 13) if hours),
    *(f"Europe/{city}" for city in ("Paris", "London", "Athens")),
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles")),
    "Asia/Kolkata",
    "Australia/Sydney",
)


def settle(
    table: Table,
    required: Collection[str] = (),
    time: str | None = None,
    label: str | None = None,
    unread: Collection[str] = (),
) -> tuple[Contract, list[Verdict]]:
    """The table's contract, and the verdict on each column. A `required` one is listed whatever it seems.

    A listed column that looks like numbers or times in a spelling that we do not read is refused here.
    """
    for name in table.contract.kinds:
        table.require(name)
    wanted, skipped = set(map(column_key, required)), set(map(column_key, unread))
    verdicts = [replace(each, required=column_key(each.name) in wanted) for each in screen(table)]
    listed = [each.name for each in verdicts if not each.withheld_as and column_key(each.name) not in skipped]
    contract = _guess(table, [name for name in listed if not _is(name, label)], time)
    settled = table.under(contract)
    return contract, [replace(each, kind=settled.kind(each.name)) for each in verdicts]


def _guess(table: Table, names: Sequence[str], time: str | None) -> Contract:
    not_gaps = {name: words for name in names if (words := _values_like_gaps(table, name))}
    table = table.under(Contract.from_settings({"not_gaps": not_gaps}, table.origin))
    found = {name: _kind(table, name, _is(name, time)) for name in names}
    declared = {name: _declared(table, name, kind) for name, kind in found.items() if kind in _DECLARED}
    guessed = Contract.from_settings({"kinds": declared}, table.origin)
    doubtful = [name for name in names if table.guess(name).in_doubt and not table.contract.kind_of(name)]
    if doubtful:
        next(table.batches(doubtful)).parse({name: found[name] for name in doubtful})
    of_kind = {kind: [name for name in names if found[name] is kind] for kind in _DECLARED}
    marks = {numbers.evident_mark(table.sample(name)) for name in of_kind[Kind.NUMBER]} - {None}
    orders = {dates.evident_order(table.sample(name)) for name in of_kind[Kind.TIME]} - {None}
    units = {_unit(table, name) for name in of_kind[Kind.TIME]} - {None}
    spelling = Contract(
        zone=table.contract.zone or guess_zone(table.under(guessed), of_kind[Kind.TIME]),
        time_unit=units.pop() if len(units) == 1 else None,
        decimal="," if marks == {","} else None,
        date_order=orders.pop() if len(orders) == 1 else None,
    )
    return table.contract.over(guessed.over(spelling)).about(table.names)


def _is(name: str, role: str | None) -> bool:
    return role is not None and column_key(name) == column_key(role)


def _kind(table: Table, name: str, is_time: bool) -> Kind:
    kind = table.kind(name)
    if is_time and kind in (Kind.NUMBER, Kind.CATEGORY) and not table.contract.kind_of(name):
        has_unit = table.contract.time_unit or kinds.guess_of_counts(table.sample(name)).kind is Kind.TIME
        is_count = pc.mean(numbers.are_numbers(table.sample(name))).as_py() > 0.5
        return Kind.NUMBER if is_count and not has_unit else Kind.TIME
    return kind


def _declared(table: Table, name: str, kind: Kind) -> DeclaredKind:
    if declared := table.contract.kind_of(name):
        return declared
    return "flag" if kind is Kind.NUMBER and numbers.are_flags(table.sample(name)) else _DECLARED[kind]


def _unit(table: Table, name: str) -> TimeUnit | None:
    return times.evident_unit(kinds.numbers_among(table.sample(name)[:200]))


def _values_like_gaps(table: Table, name: str) -> tuple[str, ...]:
    """`NA` among two-letter codes, and `NA` or `none` where the file writes its gaps as empty cells."""
    head, kind = table.head(name), table.kind(name)
    if not is_text(head) or kind not in (Kind.CATEGORY, Kind.EMPTY):
        return ()
    text, present = lowered(head).fill_null(""), table.sample(name)
    blank, na, none = (pc.sum(pc.equal(text, word)).as_py() or 0 for word in ("", "na", "none"))
    is_place = any(word.startswith(_PLACES) for word in column_names.words(name).split("_"))
    two_letters = share_matching(trimmed(present), "^[a-z]{2}$") == 1 if len(present) else na > 0
    words = ["NA"] if (is_place and two_letters) or (len(present) and min(blank, na) >= MIN_ROWS) else []
    return (*words, "none") if len(present) and min(blank, none) >= MIN_ROWS else tuple(words)


def guess_zone(table: Table, names: Collection[str]) -> str | None:
    """A zone that gives the offsets that these columns' times have; None if they have none, or fit none.

    Times in UTC say nothing of the local clock, so they give UTC only if no column says more.
    """
    zones = set()
    for name in names:
        sample = table.sample(name)
        if "/" in (zone := getattr(sample.type, "tz", None) or ""):
            zones.add(zone)
        elif zone or (is_text(sample) and _has_offsets(table, name)):
            zones.add(_fitting_zone(table, name))
        elif table.kind(name) is Kind.TIME and _unit(table, name) in times.PER_SECOND:
            zones.add("UTC")
    return None if None in zones else min(zones, key=lambda zone: (zone == "UTC", zone), default=None)


def _has_offsets(table: Table, name: str) -> bool:
    return bool(
        table.guess(name).kind is Kind.TIME
        and np.isfinite(dates.Dates(table.sample(name)[:100]).offsets()).any()
    )


def _fitting_zone(table: Table, name: str) -> str | None:
    """It reads the whole column, since the first rows of a long file may all be of one season."""
    seen: dict[tuple[float, float], float] = {}
    for batch in table.batches([name]):
        clock, offset = batch.times(name)
        if offset is not None:
            known = np.flatnonzero(np.isfinite(clock + offset) & (clock > 0) & (clock < times.LAST_EVIDENT))
            rows = known[np.unique(clock[known] // DAY * 2 * DAY + offset[known], return_index=True)[1]]
            seen |= {(clock[row] // DAY, offset[row]): clock[row] - offset[row] for row in rows}
    moments = [(datetime.fromtimestamp(instant, UTC), offset) for (_, offset), instant in seen.items()]

    def fits(zone: str) -> bool:
        offsets = ((moment.astimezone(ZoneInfo(zone)).utcoffset(), offset) for moment, offset in moments)
        return all(own is not None and own.total_seconds() == offset for own, offset in offsets)

    likely = next(filter(fits, _LIKELIEST_ZONES), None)
    return likely or next(filter(fits, sorted(available_timezones())), None)
