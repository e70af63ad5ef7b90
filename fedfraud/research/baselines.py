"""torch-geometric's GCN, GAT and GraphSAGE on one whole graph, to set beside `agnn`.

They get the features, the validation rows and the rules for the best round and the threshold that
`agnn` gets.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa

from fedfraud.simulation.simulate import simulate
from fedfraud_client.data.edges import node_ids, places_among
from fedfraud_client.data.source import Reading, SiteData, open_table
from fedfraud_client.training.prepared_table import LabelledColumns
from fedfraud_common.arrays import Array, Bools, Floats
from fedfraud_common.features.columns import Kind
from fedfraud_common.features.graph import Graph
from fedfraud_common.job import AgnnJob, make_job
from fedfraud_common.metrics.curves import Curve, Metrics
from fedfraud_common.protocol.questions import SplitRows

if TYPE_CHECKING:
    from torch import Tensor

LAYERS = {"gcn": "GCN", "gat": "GAT", "graphsage": "GraphSAGE"}
_LEARNING_RATE = 0.01


def measure(
    nodes: pa.Table, label: str, edges: str, test: pa.Table, seed: int, settings: Mapping[str, Any]
) -> Metrics:
    shape = {key: value for key, value in settings.items() if key in AgnnJob.model_fields}
    shape |= {"model": "agnn", "preset": "paper", "label": label, "seed": seed}
    job, source = cast(AgnnJob, make_job(shape)), SiteData(nodes, edges, Reading())
    briefly: dict[str, Any] = shape | {"rounds": 1, "layers": 1}
    encoder = simulate(nodes, edges=edges, test=test, sites=1, **briefly).model.model.encoder

    tested = places_among(node_ids(open_table(test), job.id), node_ids(source.table, job.id))
    rows = LabelledColumns(source, job, encoder.kinds | {label: Kind.LABEL})
    labels = rows.labels.astype(np.int64)
    rows.labels[tested] = -1
    rows.split(SplitRows(share=job.validation), seed)

    def validated(margins: Floats) -> Curve:
        return Curve.of_scores(margins[rows.validation], labels[rows.validation])

    def merit(margins: Floats) -> float:
        curve = validated(margins)
        return (curve.average_precision or 0) + (curve.roc_auc or 0)

    inputs = encoder.dense(encoder.values(rows.columns))
    best = max(epochs(settings["model"], job, inputs, source.graph(job.id), labels, rows.training), key=merit)
    curve = validated(best)
    threshold = np.sort(best[rows.validation])[-curve.alerts[curve.best_f1()]]
    return Curve.of_scores(best[tested], labels[tested]).metrics(int((best[tested] >= threshold).sum()))


def epochs(
    model: str, job: AgnnJob, inputs: Floats, graph: Graph, labels: Array, training: Bools
) -> Iterator[Floats]:
    """Every node's margin, before training and after each epoch. Without dropout, one pass serves both."""
    import torch
    import torch_geometric.nn

    torch.manual_seed(job.seed)
    options = {"cached": True} if model == "gcn" else {}
    network = getattr(torch_geometric.nn, LAYERS[model])(
        inputs.shape[1], job.hidden, job.layers, 2, **options
    )
    adjacency, optimizer = _adjacency(graph, model), torch.optim.Adam(network.parameters(), _LEARNING_RATE)
    for _ in range(job.rounds + 1):
        logits = network(torch.from_numpy(inputs), adjacency)
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(logits[training], torch.from_numpy(labels[training]))
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        yield (logits[:, 1] - logits[:, 0]).detach().numpy()


def _adjacency(graph: Graph, model: str) -> "Tensor":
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
