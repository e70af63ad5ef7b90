"""Cells that are read as words: categories, identities and labels. Each distinct word is read once."""

from collections.abc import Callable

import mmh3
import numpy as np
import pyarrow as pa

from fedfraud_client.data.batches import CellError, as_text
from fedfraud_common.arrays import Array
from fedfraud_common.columns import category_bucket, plain_text
from fedfraud_common.errors import Code

BLANK_LABEL = -1
_UNKNOWN_LABEL = -2
_LABELS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y"), 1),
    **dict.fromkeys(("0", "false", "f", "no", "n"), 0),
}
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


def parse_labels(cells: pa.Array, positive: str | None) -> Array:
    """With `positive`, that word is fraud and every other is legitimate."""
    fraud = plain_text(positive)

    def label(word: str | None) -> int:
        text = plain_text(word)
        if text in _BLANK_LABELS and (not fraud or text != fraud):
            return BLANK_LABEL
        if fraud:
            return _LABELS.get(text, text) == _LABELS.get(fraud, fraud)
        return _LABELS.get(text, _UNKNOWN_LABEL)

    labels = _translate(cells, label, np.int8)
    if (unknown := labels == _UNKNOWN_LABEL).any():
        raise CellError(
            Code.UNKNOWN_LABEL,
            int(unknown.argmax()),
            "is not 0/1, true/false or yes/no; set the job's `positive` to the label that means fraud",
        )
    return labels
