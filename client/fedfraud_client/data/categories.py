"""Cells that are read as words: categories, keys and labels. Each distinct word is read once."""

from collections.abc import Callable, Set
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfraud_client.data.batches import as_text, refuse, trimmed
from fedfraud_common.arrays import Array
from fedfraud_common.errors import Code
from fedfraud_common.features.columns import FLAGS, GAPS, Labelling, category_bucket, plain_text
from fedfraud_common.limits import MAX_CLASSES

BLANK_LABEL = -1
ROUNDED_KEY = r"^\d(?:[.,]\d+[eE]\+?|[eE]\+)\d+$"
KEY_WITH_DECIMALS = r"^(\d+)\.0+$"
LOST_DIGITS = "has been rounded, so different keys look alike; export the column as text"

_UNKNOWN_LABEL = -2
_UNDECIDED = ("unk", "unl", "und", "unc", "unv", "unr", "pend", "open", "review", "susp", "maybe", "tbd")
"""How labels start that are never taken for legitimate unless they are declared so."""


def _translate(cells: pa.Array, meaning: Callable[[str | None], int], dtype: type[np.generic]) -> Array:
    coded = (cells if pa.types.is_integer(cells.type) else as_text(cells)).dictionary_encode("encode")
    meanings = np.array([meaning(word) for word in as_text(coded.dictionary).to_pylist()], dtype)
    translated: Array = meanings[coded.indices.to_numpy()]
    return translated


def parse_categories(cells: pa.Array, gaps: Set[str]) -> Array:
    return _translate(cells, lambda word: category_bucket(word, gaps), np.uint32)


def parse_keys(cells: pa.Array) -> pa.Array:
    """Keys are text, so `+44`, `044` and `44` are three, and null is a gap. Only `44.0` is `44`."""
    if pa.types.is_integer(cells.type):
        return as_text(cells)
    if pa.types.is_floating(cells.type):
        exact_below = 2.0 ** (53 if cells.type == pa.float64() else 24)
        refuse(pc.greater_equal(pc.abs(cells), exact_below), Code.ROUNDED_KEY, LOST_DIGITS)
    text = pc.utf8_trim_whitespace(as_text(cells))
    if pc.any(pc.match_substring_regex(text, "[.,+]")).as_py():
        refuse(pc.match_substring_regex(text, ROUNDED_KEY), Code.ROUNDED_KEY, LOST_DIGITS)
        text = pc.replace_substring_regex(text, KEY_WITH_DECIMALS, r"\1")
    if (pc.min(pc.binary_length(text)).as_py() or 0) > max(map(len, GAPS)):
        return text
    return pc.if_else(trimmed(text).is_null(), None, text)


def parse_identities(cells: pa.Array) -> Array:
    from fedfraud_client.data.key_hashes import hash_keys

    return hash_keys(parse_keys(cells))


def _spelling(label: str | None) -> str:
    text = plain_text(label)
    return FLAGS.get(text, text)


def with_evident_negative(labelling: Labelling, cells: pa.Array) -> Labelling | None:
    """With the commonest label that can mean legitimate as `negative`; None if there is none."""
    counts = pc.value_counts(as_text(cells).drop_null()).sort("descending", by="counts")
    positive = _spelling(labelling.positive)
    taken = {positive, *map(_spelling, labelling.unlabelled), *GAPS}
    if not positive.isdecimal():  # Beside `fraud`, a 1 or a yes is another word for fraud.
        taken.add("1")
    words = [word.strip() for word in counts.field("values").to_pylist()]
    others = [word for word in words if _spelling(word) not in taken]
    others = [word for word in others if not plain_text(word).startswith(_UNDECIDED)]
    others += [word for word in words if plain_text(word) == "none" and positive != "1"]
    return replace(labelling, negative=(others[0],)) if others else None


def parse_labels(cells: pa.Array, labelling: Labelling) -> Array:
    known = dict.fromkeys([*GAPS, *map(_spelling, labelling.unlabelled)], BLANK_LABEL)
    if labelling.names:
        known |= {_spelling(name): number for number, name in enumerate(labelling.names)}
        problem = "is not among the job's `classes`"
    elif labelling.positive or labelling.negative:
        known |= dict.fromkeys(map(_spelling, labelling.negative), 0)
        positive = labelling.positive or "1"
        known[_spelling(positive)] = 1
        problem = f"is neither the fraud label {positive!r} nor known to be legitimate"
    else:
        known |= {str(number): number for number in range(MAX_CLASSES if labelling.numbered else 2)}
        problem = "is not 0/1, true/false or yes/no"
    labels = _translate(cells, lambda word: known.get(_spelling(word), _UNKNOWN_LABEL), np.int8)
    refuse(labels == _UNKNOWN_LABEL, Code.UNKNOWN_LABEL, problem)
    return labels
