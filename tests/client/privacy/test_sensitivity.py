"""No row or card moves a private answer by more than its declared sensitivity, whatever is asked."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedfraud.simulation.sites import Share
from fedfraud_client.privacy.clipping import clipped_sum
from fedfraud_client.training.prepared_table import LabelledColumns
from fedfraud_client.training.private import workspace as private_workspace
from fedfraud_client.training.private.contributions import contributions
from fedfraud_client.training.rows import Secrets
from fedfraud_common.features import quantile_grid
from fedfraud_common.features.columns import Kind
from fedfraud_common.features.schema import Feature, Input, Schema
from fedfraud_common.job import make_job
from fedfraud_common.metrics.curves import FINE_CELLS
from fedfraud_common.predictors.cnn import Cnn, layer_shapes
from fedfraud_common.predictors.layers import initial_parameters
from fedfraud_common.predictors.logistic import Logistic, coefficient_count
from fedfraud_common.predictors.tree_nodes import Leaf, Split, flattened
from fedfraud_common.protocol import private_questions as asked
from fedfraud_common.protocol.layout import Segment
from fedfraud_common.protocol.questions import KeepPredictor, SplitRows, UseSchema
from fedfraud_common.secagg.secret import Secret

KINDS = {"fraud": Kind.LABEL, "amount": Kind.NUMBER, "channel": Kind.CATEGORY}
SCHEMA = Schema(
    features=(
        Feature(column="amount", view="number", edges=(-1, 0, 1, 1e30), scale=1e-3, has_gaps=True),
        Feature(column="channel", view="category", buckets=(0, 1, 2)),
    )
)
AGREE = UseSchema(agreed=SCHEMA, rows=1, frauds=1)
EXTREMES = np.array([0, -0.0, np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-45, 1, 1, 1], np.float32)
ROWS = 120


def columns_of(random):
    """A few cards, one of which has half of the rows; some rows have none, and some no label."""
    return {
        "fraud": random.choice([0, 0, 1, 1, -1], ROWS).astype(np.int8),
        "amount": np.where(
            random.random(ROWS) < 0.5, random.choice(EXTREMES, ROWS), random.normal(size=ROWS)
        ).astype(np.float32),
        "channel": random.integers(5, size=ROWS).astype(np.uint32),
        "card": np.where(random.random(ROWS) < 0.5, 7, random.integers(12, size=ROWS)).astype(np.uint64),
    }


def wild(random, size=None):
    return random.normal(size=size) * 10.0 ** random.choice([-3, 0, 0, 1, 30])


def some_trees(random):
    def node(depth):
        if not depth or random.random() < 0.2:
            return Leaf(float(wild(random)))
        return Split(int(random.integers(2)), int(random.integers(64)), node(depth - 1), node(depth - 1))

    return flattened([node(3) for _ in range(random.integers(1, 6))], "log-odds")


def some_linear(random):
    return Logistic(parameters=wild(random, coefficient_count(SCHEMA)))


def some_cnn(random):
    parameters = initial_parameters(layer_shapes(sum(SCHEMA.dense_widths)), 0)
    return Cnn(parameters=parameters * np.float32(random.choice([1, 5, 1e12])))


def gradient_settings(random):
    return {
        "legitimate_weight": random.choice([1e-3, 1]),
        "bound": random.choice([0.1, 1, 100]),
        "turn": random.random(),
    }


def count_values(random):
    level = int(random.integers(1, 4))
    inputs = [
        Input(column="amount", view="number"),
        Input(column="channel", view="category"),
    ] * random.integers(1, 4)
    every_cell = np.arange(0, 2**32, quantile_grid.cell_width(level - 1))
    return [], {"level": level, "inputs": inputs, "starts": [every_cell] * len(inputs)}


def count_score_bands(random):
    starts = np.unique(random.integers(1, FINE_CELLS, 5))
    facts = [
        SplitRows(share=0.5),
        AGREE,
        KeepPredictor(predictor=random.choice([some_trees, some_linear])(random)),
    ]
    rows = str(random.choice(["training", "validation"]))
    return facts, {"rows": rows, "starts": starts, "weights": wild(random, (2, len(starts) + 1))}


HOSTILE = [
    (asked.CountCards, lambda random: ([], {})),
    (asked.CountLabels, lambda random: ([], {"weights": (1, 1 - random.random())})),
    (asked.CountValues, count_values),
    (
        asked.SumGradients,
        lambda random: ([AGREE], {"predictor": some_linear(random), **gradient_settings(random)}),
    ),
    (
        asked.SumGradients,
        lambda random: (
            [AGREE],
            {"predictor": some_cnn(random), "legitimate_share": 0.5, **gradient_settings(random)},
        ),
    ),
    (
        asked.SumLeaves,
        lambda random: (
            [AGREE, asked.AddTrees(trees=some_trees(random))],
            {"trees": some_trees(random), **gradient_settings(random)},
        ),
    ),
    (asked.CountScoreBands, count_score_bands),
]


def exact_answer(columns, rows, by_card, facts, question):
    """What the gate would add noise to. Each row keeps its own random draws, whichever others are there."""
    job = make_job({"label": "fraud", "model": "cnn", "epsilon": 1} | ({"entity": "card"} if by_card else {}))
    table = LabelledColumns(Share(columns, KINDS | {"card": Kind.IDENTITY}, rows), job, KINDS)
    cards, draws = table.cards, np.random.default_rng(0).random((2, ROWS), np.float32)
    workspace = private_workspace.PrivateWorkspace(
        job, 3, table, Secrets(Secret(bytes(32)), Secret(bytes(32)), True)
    )
    with (
        patch.object(private_workspace, "draws_for", lambda places: draws[:, rows[places]]),
        np.errstate(all="ignore"),
    ):
        for fact in facts:
            workspace.learn(fact, b"")
        (segment,) = question.layout(workspace.scope).segments
        words = clipped_sum(
            segment, workspace.contributions(question), cards if cards is None else cards.astype(int)
        )
    return words / 2**segment.bits / segment.sensitivity


@pytest.mark.parametrize("by_card", [False, True])
@pytest.mark.parametrize(("kind", "make"), HOSTILE)
def test_one_unit_moves_an_answer_by_at_most_its_sensitivity(kind, make, by_card):
    moves = []

    @settings(max_examples=25)
    @given(st.integers(0, 2**32), st.integers(0, ROWS - 1))
    def check(seed, row):
        random = np.random.default_rng(seed)
        columns, (facts, fields) = columns_of(random), make(random)
        question, card = kind(share=1, **fields), columns["card"][row]
        unit = columns["card"] == card if by_card and card else np.arange(ROWS) == row
        whole, without = (
            exact_answer(columns, rows, by_card, facts, question)
            for rows in (np.arange(ROWS), np.flatnonzero(~unit))
        )
        moves.append(np.linalg.norm(whole - without))
        assert moves[-1] <= 1

    check()
    assert max(moves) > 0.7, "no example came near the bound, so the test shows little"


def test_every_private_question_is_tried():
    def leaves(kind):
        return {kind} if kind.tag else set().union(*map(leaves, kind.__subclasses__()))

    assert leaves(asked.PrivateQuestion) == {kind for kind, _ in HOSTILE}


SEGMENT = Segment("sums", (3, 2), 20, sensitivity=5)


def test_the_gate_clips_a_card_whole_across_pieces_and_drops_what_is_not_finite():
    values = np.array([[30, 0], [0, 40], [1, 2], [np.inf, 0], [1, 1], [9, 9]])
    cells, cards = np.array([[0, 1, 2, 2, 2, 3]]), np.array([0, 0, 1, 2, 2, 3])
    pieces = [contributions(np.array([row]), cells[:, [row]], values[[row]]) for row in range(6)]
    np.testing.assert_allclose(
        clipped_sum(SEGMENT, pieces, cards) / 2**20, [[3, 0], [0, 4], [1, 2]], atol=1e-5
    )


def test_a_learner_cannot_count_a_row_twice_to_pass_the_bound():
    twice = contributions(np.array([0, 0]), np.zeros((2, 2)), np.full((2, 2), 4))
    assert np.linalg.norm(clipped_sum(SEGMENT, [twice, twice], None) / 2**20) == pytest.approx(5, abs=1e-5)
    with pytest.raises(TypeError, match="must come together"):
        clipped_sum(SEGMENT, [contributions(np.array([0, 1, 0]), np.zeros((1, 3)), np.ones((3, 2)))], None)
