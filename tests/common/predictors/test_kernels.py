"""The fast paths against plain ones."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from fedfraud_common.features.graph import Graph
from fedfraud_common.features.graph_features import neighbourhood_columns
from fedfraud_common.features.schema import Feature, Input, Schema
from fedfraud_common.predictors import agnn_torch, cnn_torch
from fedfraud_common.predictors.cnn import layer_shapes
from fedfraud_common.predictors.layers import initial_parameters, parameter_count
from fedfraud_common.predictors.neighbour_sampling import sample_neighbours
from fedfraud_common.predictors.torch_runtime import layers_of
from fedfraud_common.predictors.tree_nodes import Leaf, Split, bit_set, flattened

SEEDS = st.integers(0, 10**6)


def random_tree(random, depth, runs):
    if not depth or random.random() < 0.15:
        return Leaf(float(np.float32(random.random())))
    run = np.roll(np.arange(256) < random.integers(1, 256), random.integers(256))
    right = run if runs else random.random(256) < 0.5
    return Split(
        int(random.integers(4)), bit_set(right), *(random_tree(random, depth - 1, runs) for _ in "lr")
    )


def walk(node, row):
    while isinstance(node, Split):
        node = node.right if node.right_bins >> int(row[node.feature]) & 1 else node.left
    return node.value


@given(SEEDS, st.integers(0, 9), st.booleans(), st.sampled_from([1, 63, 65, 8300]))
def test_the_tree_kernel_equals_walking_each_row(seed, depth, runs, rows):
    random = np.random.default_rng(seed)
    roots, bins = (
        [random_tree(random, depth, runs) for _ in range(3)],
        random.integers(256, size=(4, rows), dtype=np.uint8),
    )
    trees, totals = flattened(roots).take([2, 0, 1]), np.zeros(rows)
    trees.add_to(totals, bins)
    np.testing.assert_allclose(totals, [sum(walk(root, row) for root in roots) for row in bins.T])
    np.testing.assert_allclose(sum(trees.value[trees.find_leaves(n, bins)] for n in range(3)), totals, 1e-6)


@given(SEEDS, st.sampled_from([1, 5, 2500, 33000]))
def test_bins_equal_a_binary_search(seed, rows):
    random = np.random.default_rng(seed)
    edges = np.unique(random.integers(-50, 50, 40)).astype(float)
    schema = Schema(
        features=(
            Feature(column="x", view="number", edges=tuple(edges)),
            Feature(column="c", view="category", buckets=(9, 4)),
        )
    )
    numbers = np.where(random.random(rows) < 0.2, np.nan, random.integers(-60, 60, rows)).astype(np.float32)
    buckets = random.choice([4, 9, 77], rows).astype(np.uint32)
    bins = schema.bins(schema.values({"x": numbers, "c": buckets}))
    assert (
        bins[0] == np.where(np.isnan(numbers), 0, np.searchsorted(edges, numbers, side="right") + 1)
    ).all()
    assert (bins[1] == (buckets == 9) + 2 * (buckets == 4)).all()


@given(st.sampled_from([1, 4, 30, 64, 65]))
def test_the_cnn_equals_its_conv1d_form(inputs):
    layers = layers_of(initial_parameters(layer_shapes(inputs), 0), layer_shapes(inputs))
    rows = torch.randn(9, inputs, generator=torch.Generator().manual_seed(0)).to(layers[0].device)
    hidden = functional.linear(rows, *layers[:2]) if inputs > 64 else rows
    hidden = functional.pad(hidden, (0, -hidden.shape[1] % 4))[:, None]
    for weights, biases in (layers[-8:-6], layers[-6:-4]):
        filters = weights.view(len(weights), 3, -1).transpose(1, 2)
        hidden = functional.max_pool1d(functional.conv1d(hidden, filters, biases, padding=1).relu(), 2)
    expected = functional.linear(
        functional.linear(hidden.transpose(1, 2).flatten(1), *layers[-4:-2]).relu(), *layers[-2:]
    )
    torch.testing.assert_close(cnn_torch.logits(layers, rows), expected)


def test_wide_tables_do_not_blow_the_models_up():
    assert parameter_count(layer_shapes(2500)) < 700_000
    wide = Schema(
        features=tuple(Feature(column=f"c{n}", view="category", buckets=tuple(range(255))) for n in range(40))
    )
    assert sum(wide.dense_widths) <= 512


def random_graph(random, nodes=30):
    sources, targets = random.integers(-1, nodes - 3, size=(2, 120))
    adjacent = np.zeros((nodes, nodes), bool)
    inside = (sources >= 0) & (targets >= 0) & (sources != targets)
    adjacent[sources[inside], targets[inside]] = True
    return Graph.of_edges(nodes, sources, targets), adjacent | adjacent.T


@given(SEEDS, st.sampled_from([0.1, 0.5, 1.0]), st.booleans())
def test_sampled_aggregation_and_its_gradient_equal_the_dense_ones(seed, share, with_own):
    random = np.random.default_rng(seed)
    graph, adjacent = random_graph(random)
    points = random.integers(5, size=(30, 2)).astype(np.float32)
    distances = np.where(adjacent, np.linalg.norm(points[:, None] - points, axis=2), np.inf)
    ranks = np.maximum(np.ceil(share * adjacent.sum(axis=1) - 1e-9).astype(int) - 1, 0)
    kept = adjacent & (distances <= np.sort(distances, axis=1)[np.arange(30), ranks][:, None])
    sampled = sample_neighbours(graph.starts, graph.neighbours, points, share)
    np.testing.assert_allclose(sampled.similarity, np.where(kept, 1 - distances, 0).sum(axis=1), atol=1e-4)

    kept = kept | np.eye(30, dtype=bool) * with_own
    features = torch.tensor(
        random.normal(size=(30, 4)), dtype=torch.float32, requires_grad=True, device=agnn_torch.DEVICE
    )
    dense = torch.tensor(kept / np.maximum(kept.sum(axis=1, keepdims=True), 1)).to(features) @ features
    ours = agnn_torch._aggregate(features, graph, sampled, with_own)
    torch.testing.assert_close(ours, dense)
    torch.testing.assert_close(
        *(torch.autograd.grad(mean.square().sum(), features) for mean in (ours, dense))
    )


@given(SEEDS)
def test_neighbourhood_columns_equal_the_dense_ones(seed):
    random = np.random.default_rng(seed)
    graph, adjacent = random_graph(random)
    own = np.where(random.random(30) < 0.2, np.nan, random.normal(size=30)).astype(np.float32)
    inputs = [Input(column="x", view="number", around=around) for around in ("mean", "max", "2-hop mean")]

    def around(values):
        return np.ma.masked_invalid(np.where(adjacent, values, np.nan))

    mean = around(np.arcsinh(own)).mean(axis=1).filled(np.nan)
    expected = [
        mean,
        around(np.arcsinh(own)).max(axis=1).filled(np.nan),
        around(mean).mean(axis=1).filled(np.nan),
    ]
    np.testing.assert_allclose(
        list(neighbourhood_columns(inputs, {"x": own}, graph).values()), expected, atol=1e-5
    )
