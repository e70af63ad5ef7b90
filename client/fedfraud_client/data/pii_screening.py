"""Which columns a site lists by default: not identifiers, and not personal details.

A column is judged by the last meaningful word of its name, so `billing_address` is an address and
`address_matches` is not, and by what its first values look like.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfraud_client.data import numbers
from fedfraud_client.data.batches import UNNAMED
from fedfraud_client.data.table import Table
from fedfraud_common.arrays import Ints
from fedfraud_common.features.columns import Kind

_IDENTIFIER = "an identifier"
_KEYS = (_IDENTIFIER, "an identifier or free text", "a card or account number", "a phone number")
_FEW_VALUES = 20  # `channel_id` with a handful of values is a category.
_ENOUGH_TO_JUDGE = 20

_NUMBER = r"_?(?:number|num|nbr|no|nr)"
_THINGS = (
    "merchant|shop|store|product|item|city|county|country|state|region|bank|branch|brand|category|channel"
    "|plan|type|model|os|browser|device|issuer|network|scheme|currency|month|day|company|business|domain"
)
_PERSONAL_NAMES = {
    "a name": r"^(?:first|last|middle|given|family|customer|client|holder)$|(?:^|_)card_?holder$"
    rf"|^(?!(?:.*_)?(?:{_THINGS})_?name$).*name$|^name_(?:orig|dest)$",
    "an address": r"(?:^|_)(?:street|addr(?:ess)?|zip|(?:zip|post|postal)_?code|house_number)(?:_line)?$"
    r"|^(?:(?:home|customer)_)?(?:lat|latitude|lon|long|lng|longitude)$",
    "a birth date": r"(?:^|_)(?:dob|birth_?date|birthday|date_?of_?birth|birth_dt|born)$",
    "a card or account number": rf"(?:^|_)(?:pan|iban|(?:cc|card|account|acct){_NUMBER})$",
    "a phone number": rf"(?:^|_)(?:(?:phone|telephone|tel|mobile|msisdn|imei|imsi)(?:{_NUMBER})?(?:_m)?)$",
    "a personal identifier": rf"(?:^|_)(?:e_?mail|ssn|passport|ip|national_id|tax_id)(?:{_NUMBER})?$",
}
_ID_NAME = r"(?:^|_)(?:id|uuid|guid|key|ref|reference|card|cc|account|acct)$|._(?:number|num|nbr|no|nr)$"
_ROW_NUMBER_NAME = rf"^(?:{UNNAMED.replace(' ', '_')}|unnamed|index|idx|index_level|row|row{_NUMBER}|id)$"
_QUANTITY_NAME = r"time|date|amount|amt|balance|value|price|total|cents|salary|income|seconds|bytes"
_PERSONAL_VALUES = {
    "a personal identifier": r"^[^@\s]+@[^@\s]+\.\w+$|^(?:\d{1,3}\.){3}\d{1,3}$|^\d{3}-\d\d-\d{4}$",
    "a phone number": r"^\+\d[\d ()-]{7,}$|^\(?\d{3}\)?[ -]\d{3}-\d{4}$|^0\d{9,}$",
    "a card or account number": r"^[a-z]{2}\d\d(?: ?[a-z\d]){11,30}$|^\d{4,6}[ -]?[x*]{4}[x* -]*\d{4}$",
}


@dataclass(frozen=True)
class Verdict:
    name: str
    kind: Kind
    withheld_as: str | None
    """What the column seems to be, if it should stay off the site's list."""

    @property
    def is_key(self) -> bool:
        """Whether it says which card, account or subscriber a row is of, and nothing about a person."""
        return self.withheld_as in _KEYS


def screen(table: Table) -> list[Verdict]:
    verdicts = []
    for name in table.names:
        kind = table.kind(name)
        verdicts.append(Verdict(name, kind, _reason(_words(name), kind, table.sample(name))))
    return verdicts


def _words(name: str) -> str:
    """`billingAddress2` becomes `billing_address`."""
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", name).lower()
    return "_".join(re.findall(r"[^\W\d_]+", spaced))


def _reason(words: str, kind: Kind, sample: pa.Array) -> str | None:
    if pa.types.is_nested(sample.type) or pa.types.is_binary(sample.type):
        return "neither numbers nor text"
    # Spelling numbers out is slow, and only its name can count against a column of nothing but fractions.
    fractions = pa.types.is_floating(sample.type) and pc.all(pc.less(pc.floor(sample), sample)).as_py()
    text = None if fractions and not re.search(_ID_NAME, words) else numbers.trimmed(sample)
    if text and pc.all(pc.match_substring_regex(text, "^(?:[01yntf]|true|false|yes|no)$")).as_py():
        return None
    for reason, pattern in _PERSONAL_NAMES.items():
        if re.search(pattern, words):
            return reason
    if re.search(_ROW_NUMBER_NAME, words):
        return _IDENTIFIER
    if text is None or kind in (Kind.TIME, Kind.EMPTY):
        return None
    for reason, pattern in _PERSONAL_VALUES.items():
        if pc.mean(pc.match_substring_regex(text, pattern)).as_py() > 0.5:
            return reason
    if _are_card_numbers(text):
        return "a card or account number"
    distinct = pc.count_distinct(text).as_py()
    if re.search(_ID_NAME, words) and (distinct > _FEW_VALUES or pc.max(pc.utf8_length(text)).as_py() > 11):
        return _IDENTIFIER
    if len(text) < _ENOUGH_TO_JUDGE or distinct < 0.95 * len(text):
        return None
    if kind is Kind.CATEGORY:
        return "an identifier or free text"
    if re.search(_QUANTITY_NAME, words) or not pc.all(pc.match_substring_regex(text, r"^\d{1,18}$")).as_py():
        return None
    return _IDENTIFIER if _are_serial(text.cast(pa.int64()).to_numpy()) else None


def _are_card_numbers(text: pa.Array) -> bool:
    """Most are 13 to 19 digits that pass the Luhn check."""
    head = [re.sub("[ -]", "", cell) for cell in text.slice(0, 100).to_pylist()]

    def passes(cell: str) -> bool:
        digits = [int(digit) for digit in reversed(cell)]
        return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0

    return sum(cell.isdecimal() and 13 <= len(cell) <= 19 and passes(cell) for cell in head) > 0.8 * len(head)


def _are_serial(values: Ints) -> bool:
    """Whole numbers that never repeat, and are in order, or of one length, or too crowded for chance."""
    if len(np.unique(values)) < len(values):
        return False
    steps = np.diff(values)
    one_length = values.min() >= 100_000 and len(str(values.min())) == len(str(values.max()))
    repeats_by_chance = len(values) ** 2 / (2 * (int(np.ptp(values)) + 1))
    return bool((steps > 0).all() or (steps < 0).all() or one_length or repeats_by_chance > 8)
