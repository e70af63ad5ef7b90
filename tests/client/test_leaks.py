"""Every message of a whole job is recorded, and searched for what one site planted."""

import struct

import numpy as np
import pytest

from fedfraud_client.training.workspace import Workspace
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features import quantile_grid
from fedfraud_common.features.columns import category_bucket
from fedfraud_common.features.grid_kernels import number_keys
from fedfraud_common.protocol import flower
from fedfraud_common.protocol.messages import Request, Step
from fedfraud_common.protocol.questions import Question
from fedfraud_common.secagg.masking import Masks
from support import Consortium, payments

CATEGORY, AMOUNT, CARD = "diplomatic pouch", 987654.25, 4539578763621486


def planted_tables():
    tables = [
        payments(rows, rows).assign(card=5500005555550000 + np.arange(rows) // 3 + rows * 1000)
        for rows in (1237, 1511, 1823)
    ]
    tables[0].loc[7, ["channel", "amount", "card"]] = [CATEGORY, AMOUNT, CARD]
    return tables


def grid_keys(number):
    """The number's own key, and the starts of the narrow cells that hold it."""
    (key,) = number_keys(np.array([number])).tolist()
    return {key, *(key - key % quantile_grid.cell_width(level) for level in (3, 4, 5))}


def assert_nothing_planted(data, in_the_clear=True):
    """Four bytes turn up by chance among masked words, so there a float32 is not searched for."""
    bucket = category_bucket(CATEGORY)
    texts = [CATEGORY, "pouch", "987654", str(CARD), f",{bucket},", f",{bucket}]", f"[{bucket},"]
    numbers = [
        struct.pack("<d", AMOUNT),
        *([struct.pack("<f", AMOUNT)] if in_the_clear else []),
        *(struct.pack("<q", key) for key in grid_keys(AMOUNT)),
        struct.pack("<q", bucket),
        struct.pack("<d", CARD),
        struct.pack("<q", CARD),
    ]
    assert [secret for secret in [*map(str.encode, texts), *numbers] if secret in data] == []


def everything_sent(consortium):
    return b"".join(flower.to_wire(message) for exchange in consortium.grid.exchanges for message in exchange)


def in_the_clear(consortium):
    """Every request, and every reply but the masked sums."""
    parts = []
    for request, reply in consortium.grid.exchanges:
        is_sum = isinstance(Request.unpack(flower.parts_of(request)[0]), Step)
        parts += flower.parts_of(request) + ([] if is_sum else flower.parts_of(reply))
    return b"".join(parts)


@pytest.mark.parametrize(
    "leak",
    [
        np.float32(AMOUNT),
        np.float64(AMOUNT),
        *np.array(sorted(grid_keys(AMOUNT))),
        np.int64(category_bucket(CATEGORY)),
    ],
)
def test_the_search_would_notice_a_planted_value_in_each_of_its_forms(leak):
    with pytest.raises(AssertionError):
        assert_nothing_planted(b"before" + leak.tobytes() + b"after")


def site_counts_in_replies(consortium, tables):
    counts = {
        int(count) for table in tables for count in (len(table), table.fraud.sum(), (1 - table.fraud).sum())
    }
    words = np.concatenate(sums_in(consortium))
    return [count for count in counts if (np.abs(words / 2**12 - count) < 8).any()]  # Scaled, and noisy.


def sums_in(consortium):
    return [
        np.frombuffer(flower.parts_of(reply)[0], np.int64)
        for request, reply in consortium.grid.exchanges
        if isinstance(Request.unpack(flower.parts_of(request)[0]), Step)
    ]


@pytest.mark.parametrize("model", ["boost", "forest", "cnn", "logistic"])
def test_no_planted_value_and_no_sites_count_is_in_any_message(tmp_path, model):
    consortium = Consortium(tmp_path, tables := planted_tables())
    outcome = consortium.train(model=model, entity="card", validation=0)
    assert_nothing_planted(everything_sent(consortium), in_the_clear=False)
    assert_nothing_planted(
        in_the_clear(consortium) + outcome.model.pack() + outcome.summary.model_dump_json().encode()
    )
    assert site_counts_in_replies(consortium, tables) == []
    assert max(edge for f in outcome.model.encoder.features for edge in (f.center, *f.edges)) < AMOUNT / 10

    sums = sums_in(consortium)
    assert len(sums) > 30
    assert np.abs(np.concatenate(sums)).min() > 2**32, "a word as small as a count is not masked"


def test_the_search_would_notice_missing_masks(tmp_path, monkeypatch):
    monkeypatch.setattr(
        Masks, "hide", lambda self, vector, peers, occasion: vector.astype(np.int64).tobytes()
    )
    consortium = Consortium(tmp_path, tables := planted_tables())
    consortium.train(validation=0)
    assert site_counts_in_replies(consortium, tables)


def test_an_exceptions_text_stays_at_the_site(tmp_path, monkeypatch, caplog):
    def answer(self, question: Question):
        raise ValueError(f"cannot convert the row {CATEGORY}, {AMOUNT}, {CARD}")

    monkeypatch.setattr(Workspace, "answer", answer)
    consortium = Consortium(tmp_path, planted_tables())
    with pytest.raises(FedfraudError, match="failed unexpectedly") as caught:
        consortium.train()
    assert_nothing_planted(everything_sent(consortium) + str(caught.value).encode())
    assert CATEGORY in caplog.text


@pytest.mark.parametrize(
    ("edit", "told", "logged"),
    [
        (
            lambda text: text.replace(str(AMOUNT), f"card {CARD}"),
            r"not a number \(column 'amount'\)",
            "row 9",
        ),
        (lambda text: text.replace(CATEGORY, f"{CATEGORY},"), "malformed row", "row 9"),
        (lambda text: text.split("\n", 8)[8], "without a header", "no header"),
    ],
    ids=["stray text", "malformed row", "no header"],
)
def test_a_bad_row_is_refused_at_the_site_and_never_quoted_outside(tmp_path, caplog, edit, told, logged):
    consortium = Consortium(tmp_path, planted_tables())
    (path := tmp_path / "bank-a.csv").write_text(edit(path.read_text()))
    with pytest.raises(FedfraudError, match=f"bank-a: .*{told}") as caught:
        consortium.train()
    assert_nothing_planted(everything_sent(consortium) + str(caught.value).encode())
    assert logged in caplog.text


def test_a_category_of_one_card_a_site_gets_no_code_however_often_it_is_used(tmp_path):
    tables = [payments(900, seed).assign(card=np.arange(900) % 300 + 1000 * seed + 1) for seed in range(3)]
    for number, table in enumerate(tables):
        table.loc[:49, ["channel", "card"]] = [CATEGORY, 7 + number]
    consortium = Consortium(tmp_path, tables)
    for entity, is_coded in (({}, True), ({"entity": "card"}, False)):
        (feature,) = (f for f in consortium.train(**entity).model.encoder.features if f.column == "channel")
        assert (category_bucket(CATEGORY) in feature.buckets) == is_coded


def test_rows_without_an_entity_each_count(tmp_path):
    guests = [payments(900, seed).assign(card_number=[7] + [None] * 899) for seed in range(3)]
    assert "channel" in Consortium(tmp_path, guests).train(entity="card_number").model.encoder.kinds


def test_a_model_file_does_not_give_the_class_counts_away(tmp_path):
    model = Consortium(tmp_path, planted_tables()).train().model
    assert model.predictor.base == round(model.predictor.base, 1)
    assert all(
        share in (round(share, 2), float(f"{share:.0e}"))
        for shares in (*model.profile.features, model.profile.scores)
        for share in shares.shares
    )
