"""Which columns a site lists by default: not identifiers, and not personal details.

A column is judged by what its name ends in, so `billing_address` is an address and `address_type` is not,
and by what its first values look like. A number that only mentions a detail, as `users_per_ip` does, stays.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfraud_client.data import column_names, numbers
from fedfraud_client.data.batches import UNNAMED, share_matching, trimmed
from fedfraud_client.data.table import Table
from fedfraud_common.arrays import Ints
from fedfraud_common.features.columns import Kind
from fedfraud_common.features.contract import DeclaredKind

_IDENTIFIER, _CARD, _PHONE = "an identifier", "a card or account number", "a phone number"
_KEYS = (_IDENTIFIER, "an identifier or free text", _CARD, _PHONE)
_NEVER_SMALL = (_PHONE, "a personal identifier")  # So `calls_to_mobile` is a count.
_FEW_VALUES = 20  # `channel_id` with a handful of values is a category.
_ENOUGH_TO_JUDGE = 20

_NUMBER = r"_?(?:number|num|nbr|no|nr)"
_THINGS = (
    "merchant|shop|store|product|item|city|county|country|state|region|bank|branch|brand|category|channel"
    "|plan|type|model|os|browser|device|issuer|network|scheme|currency|month|day|company|business|domain"
    "|method|mcc|provider|carrier|operator|app|service|status|segment|tariff|acquirer|processor|rule|event"
)
_PEOPLE = "beneficiary|payee|payer|sender|recipient|receiver|remitter|debtor|creditor|counterparty"
_WHICH = r"(?:_(?:a|b|m|from|to|src|dst|orig|dest|hash|hashed|masked|raw|line|full))*$"
_PERSONAL_NAMES = {
    "a name": r"^(?:first|last|middle|given|family|customer|client|nom|prenom|apellidos?|cognome)$"
    rf"|(?:^|_)(?:{_PEOPLE}|(?:card)?holder|owner)$"
    rf"|^(?!(?:.*_)?(?:{_THINGS})_?name$).*name{_WHICH}|^name_(?:orig|dest|first|last|on_card)$",
    "an address": r"(?:^|_)(?:street|addr(?:ess)?|adresse|stra(?:ss|ß)e|direccion"
    r"|zip|postal|plz|(?:zip|post|postal)_?code"
    rf"|house{_NUMBER}){_WHICH}|^(?!merch|shop|store|terminal|atm|branch|city|cell|tower)(?:.*_)?"
    r"(?:lat|latitude|lon|long|lng|longitude|gps|geohash|coordinates)$",
    "a birth date": r"(?:^|_)(?:dob|birth_?date|birthday|date_?of_?birth|birth_dt|born"
    r"|geburtsdatum|\w*naissance|\w*nacimiento)$",
    "a card's secret": r"(?:^|_)(?:cvv|cvc|csc|pin|security_code|password|last_?(?:four|digits)|track_data)$"
    r"|(?:^|_)(?:card|cc|pan)_(?:last|exp|expiry|expiration)(?:_date)?$",
    _CARD: rf"(?:^|_)(?:pan|iban|bban|(?:cc|card|account|acct){_NUMBER}){_WHICH}",
    _PHONE: rf"(?:^|_)(?:phone|telephone|telefono?|tel|mobile|msisdn|imei|imsi|iccid|caller|callee"
    rf"|(?:calling|called|a|b|other)_(?:party|number))(?:{_NUMBER})?{_WHICH}",
    "a personal identifier": r"(?:^|_)(?:e_?mail|ssn|passport|ip|national_id|tax_id|driv\w+_licen[cs]e)"
    rf"(?:{_NUMBER})?{_WHICH}",
}
_ROW_NUMBER_NAME = (
    rf"^(?:{UNNAMED.replace(' ', '_')}|unnamed|index|idx|index_level|row|row_?id|row{_NUMBER}|id)$"
)
_PERSONAL_VALUES = {
    "a personal identifier": r"^[^@\s]+@[^@\s]+\.\w+$|^(?:\d{1,3}\.){3}\d{1,3}$|^\d{3}-\d\d-\d{4}$"
    r"|^(?:[\da-f]{0,4}:){5,7}[\da-f]{1,4}$",
    _PHONE: r"^\+\d[\d ()-]{7,}$|^\(?\d{3}\)?[ -]\d{3}-\d{4}$|^0\d{9,}$",
    _CARD: r"^[a-z]{2}\d\d(?: ?[a-z\d]){11,30}$|^(?:\d{4,6}[ -]?)?[x*]{4}[x* -]*\d{4}$"
    r"|^\d\.\d+e\+1[2-8]$",
}


@dataclass(frozen=True)
class Verdict:
    name: str
    kind: Kind
    looks_like: str | None
    """What the column seems to be, if it should stay off the site's list."""
    declared: DeclaredKind | None = None
    """The user's word overrules ours, either way."""
    required: bool = False

    @property
    def withheld_as(self) -> str | None:
        if self.required:
            return None
        if self.declared in ("key", "ignore"):
            return self.looks_like or ("a key" if self.declared == "key" else "a column to ignore")
        return None if self.declared else self.looks_like

    @property
    def is_key(self) -> bool:
        """Whether it says which card, account or subscriber a row is of, and nothing about a person."""
        return self.declared == "key" if self.declared else self.looks_like in _KEYS


def screen(table: Table) -> list[Verdict]:
    return [
        Verdict(name, table.kind(name), _reason(table, name), table.contract.kind_of(name))
        for name in table.names
    ]


def _reason(table: Table, name: str) -> str | None:
    words, sample, (kind, in_doubt) = column_names.words(name), table.sample(name), table.guess(name)
    if pa.types.is_nested(sample.type):
        return "neither numbers nor text"
    # Spelling numbers out is slow, and only its name can count against a column of nothing but fractions.
    fractions = pa.types.is_floating(sample.type) and pc.all(pc.less(pc.floor(sample), sample)).as_py()
    text = None if fractions and not column_names.KEY.search(words) else trimmed(sample).drop_null()
    if text and numbers.are_flags(text):
        return None
    distinct = pc.count_distinct(sample).as_py()
    measures = (kind is not Kind.CATEGORY or distinct <= _FEW_VALUES) and _measures(words, text)
    is_small = kind is Kind.NUMBER and "_" in words and (not text or not share_matching(text, r"^\D?\d{4}"))
    for reason, pattern in _PERSONAL_NAMES.items():
        if re.search(pattern, words) and not measures and not (reason in _NEVER_SMALL and is_small):
            return reason
    if re.search(_ROW_NUMBER_NAME, words):
        return _IDENTIFIER if len(sample) else "nothing but gaps"
    if not text or (kind is Kind.TIME and not in_doubt):
        return None
    is_quantity = column_names.QUANTITY.search(words)
    for reason, pattern in _PERSONAL_VALUES.items():
        if share_matching(text, pattern) > 0.5 and not (is_quantity and kind is Kind.NUMBER):
            return reason
    if _are_card_numbers(text):
        return _CARD
    are_long = share_matching(text, r"(?:\d\D?){9}") > 0.5
    if column_names.KEY.search(words) and not measures and (distinct > _FEW_VALUES or are_long):
        return _IDENTIFIER
    is_plain = not (is_quantity or measures or column_names.TIME.search(words))
    if is_plain and share_matching(text, r"^\d{10,}$") > 0.9:  # Such as phone numbers, which do repeat.
        return _IDENTIFIER
    if in_doubt or len(text) < _ENOUGH_TO_JUDGE or distinct < 0.95 * len(text):
        return None
    if kind is Kind.CATEGORY:
        return "an identifier or free text"
    if is_quantity or column_names.TIME.search(words) or share_matching(text, r"^\d{1,18}$") < 1:
        return None
    return _IDENTIFIER if _are_serial(text.cast(pa.int64()).to_numpy()) else None


def _measures(words: str, text: pa.Array | None) -> bool:
    """A measure is named as one, and its values are too short to be what the name mentions."""
    return bool(column_names.MEASURE.search(words)) and (not text or share_matching(text, r"^\d{9,}$") < 0.5)


def _are_card_numbers(text: pa.Array) -> bool:
    """Most are 13 to 19 digits that pass the Luhn check."""
    head = [re.sub(r"[ -]|\.0+$", "", cell) for cell in text.slice(0, 100).to_pylist()]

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
