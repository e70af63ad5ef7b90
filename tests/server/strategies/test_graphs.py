"""`agnn` and `graph-boost`."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import fedfraud
from fedfraud_client.training.trainers.agnn import focal_losses, reweighted
from fedfraud_common.errors import FedfraudError
from fedfraud_server.strategies.agnn import bandit_share, class_weights
from support import Consortium, telephone_graph

NODES, EDGES = telephone_graph()
JOBS = {"agnn": {"model": "agnn", "rounds": 25, "hidden": 16}, "graph-boost": {"trees": 40}}


def train(model, nodes=NODES, edges=EDGES, **settings):
    return fedfraud.simulate(nodes, "label", edges=edges, **{"sites": 1, **JOBS[model], **settings})


@pytest.fixture(scope="module", params=JOBS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def detector(name):
    return train(name, sites=3).model


def test_a_federated_model_uses_the_edges_of_a_graph_that_it_never_saw(name, detector):
    nodes, edges = telephone_graph(seed=1)
    assert detector.model.job.model == name
    assert (
        roc_auc_score(nodes.label, detector.score(nodes, edges=edges).score)
        > roc_auc_score(nodes.label, nodes.hint_1) + 0.05
    )


def test_labels_ids_order_direction_repeats_loops_and_outsiders_change_no_score(detector):
    expected = detector.score(NODES, edges=EDGES).score
    renamed = dict(zip(NODES.id, np.random.default_rng(0).permutation(len(NODES)), strict=True))
    nodes = NODES.drop(columns="label").assign(id=NODES.id.map(renamed)).sample(frac=1, random_state=0)
    edges = EDGES.map(renamed.get)
    extra = pd.DataFrame({"source": [3, 4, 5], "target": [3, 99_999, 5]})
    edges = pd.concat(
        [edges.rename(columns={"source": "target", "target": "source"})[::-1], edges[:500], extra],
        ignore_index=True,
    )
    assert (detector.score(nodes, edges=edges).score.sort_index() == expected).all()


def test_isolated_nodes_and_a_graph_without_edges_are_scored(detector):
    for edges in (EDGES[:5], EDGES[:0]):
        assert detector.score(NODES, edges=edges).score.between(0, 1, inclusive="neither").all()


def test_hidden_labels_cannot_affect_training(name):
    test = NODES[::2]
    flipped = NODES.assign(label=np.where(NODES.index % 2, NODES.label, 1 - NODES.label))
    blank = NODES.assign(label=np.where(NODES.index % 2, NODES.label, np.nan))
    first, second = (
        train(name, nodes, test=test[["id", "label"]])
        for nodes in (flipped, blank[::-1].reset_index(drop=True))
    )
    assert first.metrics.test == second.metrics.test
    assert first.metrics.test.rows == 450 and first.metrics.test.roc_auc > 0.85


def test_dropped_edges_are_reported_and_communities_drop_fewer():
    def dropped(partition):
        notes = []
        train(
            "graph-boost",
            edges=pd.concat(
                [EDGES, pd.DataFrame({"source": [NODES.id[0]], "target": ["+1"]})], ignore_index=True
            ),
            trees=1,
            sites=2,
            partition=partition,
            on_progress=lambda e: notes.append(e.text),
        )
        assert "Dropped 1 edges with an end outside the node table" in notes
        return int(next(note for note in notes if "between sites" in note).split()[1].replace(",", ""))

    assert dropped("community") < 0.9 * dropped("iid")


def test_three_classes_by_number_or_by_name():
    nodes, edges = telephone_graph(classes=3)
    numbered = train("agnn", nodes, edges, sites=3, rounds=40, validation=0).model.score(nodes, edges=edges)
    assert (numbered["class"].astype(int) == nodes.label).mean() > 0.7
    words = np.array(["normal", "fraud", "courier"])
    named = train(
        "agnn",
        nodes.assign(label=words[nodes.label]),
        edges,
        sites=3,
        rounds=40,
        validation=0,
        classes=["fraud", "normal", "courier"],
        positive="fraud",
    ).model.score(nodes, edges=edges)
    assert (named["class"] == words[numbered["class"].astype(int)]).all() and (
        named.score == numbered.score
    ).all()


def test_each_part_can_be_switched_off_and_matters():
    switches = [
        {},
        {"transform": False},
        {"neighbour_share": 1, "bandit_step": 0},
        {"bandit_step": 0},
        {"aggregate": "none"},
        {"aggregate": "mean"},
        {"ensemble": False},
        {"reweight": False},
        {"gamma": 0},
        {"beta": 0},
    ]
    found = {
        train("agnn", rounds=5, validation=0, **switch).model.score(NODES, edges=EDGES).score.sum()
        for switch in switches
    }
    assert len(found) == len(switches)


def test_the_bandit_follows_equations_8_to_10():
    assert bandit_share(np.array([0.1, 0.2, 0.3, 0.25]), 0.5, 0.02) == 0.48
    assert bandit_share(np.arange(60.0), 0.5, 0.02) == 0.02
    wavering = np.arange(16) % 2
    assert (
        bandit_share(np.r_[wavering, np.arange(2.0, 30)], 0.5, 0.02)
        == bandit_share(wavering, 0.5, 0.02)
        == 0.48
    )


def test_the_losses_follow_equations_17_and_19():
    weights = class_weights(np.array([900, 100]), 0.999)
    assert weights[1] / weights[0] == pytest.approx((1 - 0.999**900) / (1 - 0.999**100))
    probabilities = torch.tensor([0.9, 0.25])
    torch.testing.assert_close(
        focal_losses(probabilities.log(), 2), -((1 - probabilities) ** 2) * probabilities.log()
    )
    raised = reweighted(torch.ones(2), probabilities.log(), 2)
    assert float(raised[1] / raised[0]) == pytest.approx((0.9 / 0.25) ** 0.5)


def test_operators_with_edges_train_graph_boost_unless_told_otherwise(tmp_path):
    consortium = Consortium(tmp_path, [])
    for seed in range(3):
        nodes, edges = telephone_graph(300, seed)
        edges.to_csv(path := tmp_path / f"edges-{seed}.csv", index=False)
        consortium.add(f"operator-{seed}", nodes, str(path))
    assert consortium.train(label="label").model.job.model == "graph-boost"
    assert consortium.train(label="label", model="boost").model.job.model == "boost"
    assert consortium.train(
        label="label", model="agnn", rounds=4, validation=0
    ).model.predictor.kept_shares != (0.5, 0.5)
    assert not any(b"+00000" in bytes(str(reply.content), "utf-8") for _, reply in consortium.grid.exchanges)


@pytest.mark.parametrize(
    ("nodes", "edges", "words"),
    [
        (pd.concat([NODES, NODES[:1]], ignore_index=True), EDGES, "twice"),
        (NODES, EDGES.rename(columns={"source": "from"}), "`source` and `target`"),
        (NODES, EDGES.map(lambda number: number[1:]), "no edge .* has an end"),
        (NODES.drop(columns="id"), EDGES, "no column 'id'"),
    ],
)
def test_a_graph_with_a_mistake_is_refused(nodes, edges, words):
    with pytest.raises(FedfraudError, match=words):
        train("graph-boost", nodes, edges)
