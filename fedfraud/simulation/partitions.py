"""Ways to deal one table's rows out to simulated sites."""

import itertools
import re
import unicodedata
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfraud_common.arrays import Array, Columns, Doubles, Hashes, Ints
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind
from fedfraud_common.features.graph import Graph
from fedfraud_common.limits import MAX_SITES

PARTITIONS = ("iid", "unequal", "dirichlet", "kmeans", "community", "by:COLUMN")
_DIRICHLET_CONCENTRATION = 0.5
_ONE_HOT_CATEGORIES = 20
_WALK_STEPS = 100
_GAP = "blank"


def deal(
    partition: str,
    columns: Columns,
    kinds: Mapping[str, Kind],
    sites: int,
    seed: int,
    cards: Hashes | None = None,
) -> Ints:
    """Each row's site. Every site gets at least one row, and a card's rows stay at one site."""
    (labels,) = (columns[name] for name, kind in kinds.items() if kind is Kind.LABEL)
    if cards is not None:
        standing, places = _one_row_a_card(cards, labels)
        chosen = {name: column[standing] for name, column in columns.items()}
        return deal(partition, chosen, kinds, sites, seed)[places]
    if sites > len(labels):
        raise FedfraudError(f"{len(labels)} rows or cards are too few for {sites} sites")
    random = np.random.default_rng(seed)
    match partition:
        case "iid":
            return _in_shares(len(labels), np.ones(sites), random)
        case "unequal":
            return _in_shares(len(labels), random.lognormal(size=sites), random)
        case "dirichlet":
            owners = np.empty(len(labels), np.int64)
            for rows in labels == np.unique(labels)[:, None]:
                shares = random.dirichlet(np.full(sites, _DIRICHLET_CONCENTRATION))
                owners[rows] = _in_shares(int(rows.sum()), shares, random, least=int(rows.mean() >= 0.5))
            return owners
        case "kmeans":
            return _clusters(columns, kinds, sites, seed)
    raise FedfraudError(f"unknown partition {partition!r}; choose from {', '.join(PARTITIONS)}")


def _one_row_a_card(cards: Hashes, labels: Array) -> tuple[Ints, Ints]:
    """The rows that stand for the cards, and for each row which of those is its card's.

    A card with a fraud is dealt out as that fraud. A row without a card stands for itself.
    """
    owners = np.where(cards, cards, np.arange(len(cards), dtype=np.uint64))
    order = np.argsort(labels != 1, kind="stable")
    distinct, first = np.unique(owners[order], return_index=True)
    return order[first], np.searchsorted(distinct, owners)


def by_value(values: pa.ChunkedArray, sites: int | None) -> tuple[Ints, list[str]]:
    """Each row's site, and the sites' names: one for each distinct value, named after it.

    With fewer `sites`, whole values are dealt out from the commonest, and there are no names.
    """
    filled = values.fill_null(_GAP)
    distinct = pc.unique(filled).sort()
    codes: Ints = pc.index_in(filled, distinct).to_numpy().astype(np.int64)
    if (sites or MAX_SITES) >= len(distinct):
        return codes, _site_names(distinct.to_pylist())
    ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
    return ranks[codes] % (sites or len(distinct)), []


def _site_names(values: list[str]) -> list[str]:
    """The values in the letters that a site's name may have, and numbered where they then clash."""
    names: list[str] = []
    for value in values:
        plain = unicodedata.normalize("NFKD", value).encode("ascii", "ignore").decode()
        stem = re.sub(r"[^\w.-]+", "-", plain).strip("._-")[:56] or "site"
        options = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        names.append(next(name for name in options if name not in names))
    return names


def _in_shares(rows: int, shares: Doubles, random: np.random.Generator, least: int = 1) -> Ints:
    least = min(least, rows // len(shares))
    ends = np.rint(np.r_[0, shares.cumsum()] / shares.sum() * (rows - least * len(shares))).astype(np.int64)
    return random.permutation(np.repeat(np.arange(len(shares)), np.diff(ends) + least))


def _clusters(columns: Columns, kinds: Mapping[str, Kind], sites: int, seed: int) -> Ints:
    """As in "Exploring the Impact of Data Heterogeneity in Federated Learning for Fraud Detection":
    k-means on the standardised features, a cluster to a site."""
    from sklearn.cluster import KMeans

    axes = []
    for name, kind in kinds.items():
        column = columns[name]
        if kind is Kind.CATEGORY:
            values, counts = np.unique(column, return_counts=True)
            axes += [column == value for value in values[np.argsort(-counts)[:_ONE_HOT_CATEGORIES]]]
        elif kind in (Kind.NUMBER, Kind.TIME) and not np.isnan(column).all():
            centred = column - np.nanmean(column, dtype=np.float64)
            axes.append(np.nan_to_num(centred / (np.nanstd(centred) or 1)))
    if not axes:
        raise FedfraudError("k-means needs a column besides the label")
    points = np.stack(axes, axis=1, dtype=np.float32)
    clusters: Ints = KMeans(sites, n_init=1, random_state=seed, copy_x=False).fit_predict(points)
    return clusters


def communities(graph: Graph, sites: int, seed: int) -> Ints:
    """Sites of equal size with few edges between them, by cutting the graph in two again and again."""
    if sites == 1 or graph.nodes == 0:
        return np.zeros(graph.nodes, np.int64)
    order, lower = np.argsort(_slowest_mode(graph, seed), kind="stable"), sites // 2
    first, second = np.split(order, [graph.nodes * lower // sites])
    owners = np.empty(graph.nodes, np.int64)
    owners[first] = communities(graph.among(first), lower, seed)
    owners[second] = lower + communities(graph.among(second), sites - lower, seed)
    return owners


def _slowest_mode(graph: Graph, seed: int) -> Doubles:
    """Noise, after a lazy random walk has smoothed it: neighbours in a community end up alike."""
    values, degrees = np.random.default_rng(seed).normal(size=graph.nodes), graph.degrees
    for _ in range(_WALK_STEPS):
        sums = np.diff(np.r_[0, values[graph.neighbours].cumsum()][graph.starts])
        values = values + sums / (degrees + 1)
        values -= np.average(values, weights=degrees + 1)
        values /= np.abs(values).max() or 1
    return values
