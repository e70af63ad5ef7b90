"""Labels, keys and the gaps of categories."""

import decimal
import uuid

import numpy as np
import pyarrow as pa
import pytest

from fedfraud.scoring.serving import json_values
from fedfraud_client.data.guessing import settle
from fedfraud_client.data.key_hashes import hash_texts
from fedfraud_client.data.source import open_table
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.columns import GAPS, Kind, Labelling
from fedfraud_common.features.contract import Contract


def read(cells, kind, *labelling):
    return open_table(pa.table({"x": cells})).read({"x": kind}, *labelling)["x"].tolist()


@pytest.mark.parametrize(
    ("cells", "labelling", "expected"),
    [
        (["Fraud", "legit", "LEGIT", "?"], Labelling("fraud"), [1, 0, 0, -1]),
        (["none", "stolen", ""], Labelling("stolen"), [0, 1, -1]),
        ([2, 1, 1], Labelling("2"), [1, 0, 0]),
        (["1", "2", "unknown"], Labelling("1", unlabelled=("Unknown",)), [1, 0, -1]),
        (["ok", "refund", "fraud"], Labelling("fraud", negative=("ok", "refund")), [0, 0, 1]),
        (pa.array(map(decimal.Decimal, "01"), pa.decimal128(38, 10)), Labelling(), [0, 1]),
    ],
)
def test_both_sides_of_a_label_are_declared_or_evident(cells, labelling, expected):
    assert read(cells, Kind.LABEL, labelling) == expected


@pytest.mark.parametrize(
    ("cells", "positive", "refused"),
    [
        (["1", "2", "unknown", "unknown"], "1", "unknown"),
        (["fraud", "pending", "pending"], "fraud", "pending"),
        (["0", "0", "1"], "fraud", "1"),
        (["Yes"], "fraud", "Yes"),
        (["legit", "legit", "Fraudulent"], "fraud", "Fraudulent"),
        (["0", "1", "-1"], None, "-1"),
    ],
)
def test_any_other_label_is_refused(cells, positive, refused):
    with pytest.raises(SiteError, match=f"'{refused}' .*`unlabelled`"):
        read(cells, Kind.LABEL, Labelling(positive))


def test_a_key_is_its_text_in_any_type_and_in_json():
    number = 4000123412341234
    spellings = [number, float(number), str(number), f" {number}.0 "]
    found = {read([cell], Kind.IDENTITY)[0] for cell in spellings}
    found |= set(hash_texts(json_values.key_of(cell, Contract()) for cell in spellings))
    found |= {*read(pa.array([decimal.Decimal(number)], pa.decimal128(38, 10)), Kind.IDENTITY)}
    assert len(found) == 1 and 0 not in found
    key = uuid.UUID(int=7)
    assert read(pa.array([key.bytes], pa.uuid()), Kind.IDENTITY) == read([str(key)], Kind.IDENTITY)
    distinct = ["44", "044", "+44", "a", "A", "1e10", *map(str, range(100, 200_000))]
    assert len(set(read(distinct, Kind.IDENTITY))) == len(distinct)


def test_a_gap_is_no_ones_card_and_one_category():
    gaps = [None, *(f" {gap.upper()}" for gap in GAPS)]
    assert {*read(gaps, Kind.IDENTITY), *hash_texts(json_values.key_of(gap, Contract()) for gap in gaps)} == {
        0
    }
    assert (
        len({*read(gaps, Kind.CATEGORY), *(json_values.bucket_of(gap, "x", Contract()) for gap in gaps)}) == 1
    )


@pytest.mark.parametrize("cells", [["4.00012E+15"], ["4,00012E+15"], [4.1e18], np.float32([4e15])])
def test_a_key_that_has_lost_digits_is_refused(cells):
    with pytest.raises(SiteError, match="rounded") as caught:
        read(cells, Kind.IDENTITY)
    assert caught.value.code is Code.ROUNDED_KEY


@pytest.mark.parametrize(
    ("name", "values", "kept"),
    [
        ("issuer_country", ["NA"], ("NA",)),
        ("issuer_country", ["NA", "ZA", None], ("NA",)),
        ("device", ["NA", "ios"], None),
        ("cover", ["None", "", "full"], ("none",)),
        ("cover", ["None", "full"], None),
    ],
)
def test_a_word_like_a_gap_is_kept_where_it_evidently_is_a_value(name, values, kept):
    contract, (verdict,) = settle(open_table(pa.table({name: values * 20})))
    assert (contract.not_gaps.get(name), verdict.kind) == (kept, Kind.CATEGORY)
