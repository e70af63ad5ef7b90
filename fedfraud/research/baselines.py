"""torch-geometric's GCN, GAT and GraphSAGE on one whole graph, to set beside `agnn`.

They get the features, the validation rows and the rules for the best round and the threshold that
`agnn` gets.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from fedfraud.simulation import simulate
from fedfraud_client.data.edges import node_ids, places_among
from fedfraud_client.data.source import Reading, SiteData, open_table
from fedfraud_client.labelled import LabelledColumns
from fedfraud_common.columns import Kind
from fedfraud_common.graph import Graph
from fedfraud_common.metrics import Curve, Metrics
from fedfraud_common.questions import SplitRows

LAYERS = {"gcn": "GCN", "gat": "GAT", "graphsage": "GraphSAGE"}


def measure(
    nodes: pa.Table, label: str, edges: str, test: pa.Table, seed: int, settings: Mapping[str, Any]
) -> Metrics:
    import torch
    import torch_geometric.nn
    from torch.nn import functional

    shape = {**settings, "model": "agnn", "preset": "paper", "sites": 1}
    probe = simulate(
        nodes, label, edges=edges, test=test, seed=seed, **shape | {"rounds": 1, "layers": 1}
    ).model.model
    job, source = probe.job, SiteData(nodes, edges, Reading())
    tested = places_among(node_ids(open_table(test), str(job.id)), node_ids(source.table, str(job.id)))
    labelled = LabelledColumns(source, job, probe.encoder.kinds | {label: Kind.LABEL})
    labels = labelled.labels.astype(np.int64)
    labelled.labels[tested] = -1
    labelled.split(SplitRows(share=job.validation))
    inputs = torch.from_numpy(probe.encoder.dense(probe.encoder.values(labelled.columns)))

    torch.manual_seed(seed)
    build = getattr(torch_geometric.nn, LAYERS[settings["model"]])
    network = build(
        inputs.shape[1],
        settings.get("hidden", 64),
        settings.get("layers", 2),
        2,
        **{"cached": True} if settings["model"] == "gcn" else {},
    )
    adjacency, optimizer = (
        _adjacency(source.graph(str(job.id)), settings["model"]),
        torch.optim.Adam(network.parameters(), 0.01),
    )
    best, margins = -1.0, np.zeros(len(labels))
    for _ in range(
        settings.get("rounds", 30) + 1
    ):  # The models have no dropout, so one pass trains and validates.
        logits = network(inputs, adjacency)
        latest = (logits[:, 1] - logits[:, 0]).detach().numpy()
        curve = Curve.of_scores(latest[labelled.validation], labels[labelled.validation])
        if (merit := (curve.average_precision or 0) + (curve.roc_auc or 0)) >= best:
            best, margins = merit, latest
        optimizer.zero_grad()
        functional.cross_entropy(
            logits[labelled.training], torch.from_numpy(labels[labelled.training])
        ).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
    curve = Curve.of_scores(margins[labelled.validation], labels[labelled.validation])
    threshold = np.sort(margins[labelled.validation])[-curve.alerts[curve.best_f1()]]
    return Curve.of_scores(margins[tested], labels[tested]).metrics(int((margins[tested] >= threshold).sum()))


def _adjacency(graph: Graph, model: str) -> Any:
    """The form that the model runs fastest on."""
    import torch

    starts, neighbours = (
        torch.from_numpy(array.astype(np.int64)) for array in (graph.starts, graph.neighbours)
    )
    if model == "gat":
        return torch.stack([neighbours, torch.repeat_interleave(starts.diff())])
    return torch.sparse_csr_tensor(
        starts, neighbours, torch.ones(len(neighbours)), (graph.nodes,) * 2, check_invariants=False
    )
