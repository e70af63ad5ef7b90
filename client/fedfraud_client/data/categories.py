"""Cells that are read as words: categories, identities and labels. Each distinct word is read once."""

from collections.abc import Callable

import mmh3
import numpy as np
import pyarrow as pa

from fedfraud_client.data.batches import CellError, as_text
from fedfraud_common.arrays import Array
from fedfraud_common.errors import Code
from fedfraud_common.features.columns import Labelling, category_bucket, plain_text
from fedfraud_common.limits import MAX_CLASSES

BLANK_LABEL = -1
_UNKNOWN_LABEL = -2
_YES_OR_NO = dict.fromkeys(("true", "t", "yes", "y"), "1") | dict.fromkeys(("false", "f", "no", "n"), "0")
_BLANK_LABELS = ("", "na", "-", "?")


def _translate(cells: pa.Array, meaning: Callable[[str | None], int], dtype: type[np.generic]) -> Array:
    plain = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    coded = (plain if pa.types.is_integer(plain.type) else as_text(plain)).dictionary_encode("encode")
    meanings = np.array([meaning(word) for word in as_text(coded.dictionary).to_pylist()], dtype)
    translated: Array = meanings[coded.indices.to_numpy()]
    return translated


def parse_categories(cells: pa.Array) -> Array:
    return _translate(cells, category_bucket, np.uint32)


def parse_identities(cells: pa.Array) -> Array:
    def identity(word: str | None) -> int:
        text = (word or "").strip()
        return mmh3.hash64(text, signed=False)[0] if plain_text(text) else 0

    return _translate(cells, identity, np.uint64)


def parse_labels(cells: pa.Array, labelling: Labelling) -> Array:
    """With `positive` alone, that word is fraud and every other is legitimate."""

    def spelling(word: str | None) -> str:
        return _YES_OR_NO.get(text := plain_text(word), text)

    if labelling.names:
        known = {spelling(name): number for number, name in enumerate(labelling.names)}
        others = _UNKNOWN_LABEL
        problem = "is not among the job's `classes`"
    elif labelling.positive:
        known, others, problem = {spelling(labelling.positive): 1}, 0, ""
    else:
        known = {str(number): number for number in range(MAX_CLASSES if labelling.numbered else 2)}
        others = _UNKNOWN_LABEL
        problem = "is not 0/1, true/false or yes/no; set the job's `positive` to the label that means fraud"
    known = dict.fromkeys(_BLANK_LABELS, BLANK_LABEL) | known
    labels = _translate(cells, lambda word: known.get(spelling(word), others), np.int8)
    if (unknown := labels == _UNKNOWN_LABEL).any():
        raise CellError(Code.UNKNOWN_LABEL, int(unknown.argmax()), problem)
    return labels
