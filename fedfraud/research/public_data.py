"""The papers' data, from its published files to the Parquet files that the experiments read."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import scipy.sparse
from sklearn.datasets import fetch_openml

from fedfraud.output import write_table
from fedfraud_common.errors import FedfraudError

ULB_ON_OPENML = 42175
"""The better-known 1597 lacks `Time`."""

_COMPONENTS = [f"V{number}" for number in range(1, 29)]
_ULB_COLUMNS = ["Time", *_COMPONENTS, "Amount", "Class"]
_ULB_TOTALS = {"rows": 284_807, "frauds": 492, "cents": 2_516_259_001, "seconds": 27_003_650_904}
PUBLISHED_FILES = {
    "ulb": ("creditcard.csv",),
    "ulb2023": ("creditcard_2023.csv",),
    "sichuan": ("all_feat_with_label.csv", "node_adj_sparse.npz"),
    "tolokers": ("nodes.tsv", "edges.tsv"),
}

Tables = dict[str, pa.Table]


def prepare(name: str, published: Path | None, out: Path) -> list[Path]:
    """Only ULB can be fetched. `published` is the folder of a data set's own files."""
    if name not in PUBLISHED_FILES:
        raise FedfraudError(f"unknown data set {name!r}; choose from {', '.join(PUBLISHED_FILES)}")
    if published is None and name != "ulb":
        raise FedfraudError(f"give --from, a folder with {' and '.join(PUBLISHED_FILES[name])}")
    paths = [published / file for file in PUBLISHED_FILES[name]] if published else []
    try:
        tables = {"ulb": _ulb, "ulb2023": _ulb2023, "sichuan": _sichuan, "tolokers": _tolokers}[name](paths)
    except (KeyError, ValueError) as error:
        raise FedfraudError(f"that is not the published {name} data: {error}") from error
    for file, table in tables.items():
        write_table(table.to_batches(), out / file)
    return [out / file for file in tables]


def _ulb(paths: Sequence[Path]) -> Tables:
    as_numbers = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(_ULB_COLUMNS, pa.float64()))
    table = pyarrow.csv.read_csv(paths[0], convert_options=as_numbers) if paths else _fetch_ulb()
    found = {
        "rows": table.num_rows,
        "frauds": round(pc.sum(table["Class"]).as_py()),
        "cents": round(100 * pc.sum(table["Amount"]).as_py()),
        "seconds": round(pc.sum(table["Time"]).as_py()),
    }
    if found != _ULB_TOTALS:
        raise ValueError(f"its totals are {found}, and should be {_ULB_TOTALS}")
    types = dict.fromkeys(_COMPONENTS, pa.float32()) | {"Class": pa.int8()}
    columns = {name: table[name].cast(types.get(name, pa.float64())) for name in _ULB_COLUMNS}
    return {"ulb/creditcard.parquet": pa.table(columns)}


def _fetch_ulb() -> pa.Table:
    try:
        found = fetch_openml(data_id=ULB_ON_OPENML, target_column=None, as_frame=False, parser="liac-arff")
    except OSError as error:
        raise FedfraudError(f"cannot fetch ULB from OpenML ({error}); give --from instead") from error
    return pa.table(dict(zip(found.feature_names, found.data.T, strict=True)))


def _ulb2023(paths: Sequence[Path]) -> Tables:
    """Every eightieth row, which gives a sample of the size that the docs' figures rest on."""
    table = pyarrow.csv.read_csv(paths[0]).select([*_COMPONENTS, "Amount", "Class"])
    return {"ulb2023_sample/sample.parquet": table.take(np.arange(0, table.num_rows, 80))}


def _sichuan(paths: Sequence[Path]) -> Tables:
    """The first column is a phone number, the last is the label, and the matrix follows the rows' order."""
    table, matrix = pyarrow.csv.read_csv(paths[0]), scipy.sparse.load_npz(paths[1])
    if matrix.shape != (table.num_rows,) * 2:
        raise ValueError(f"{table.num_rows} rows do not fit a matrix of {matrix.shape}")
    nodes = table.set_column(0, "id", pa.array(np.arange(table.num_rows)))
    sources, targets = scipy.sparse.triu(matrix + matrix.T, 1).nonzero()
    return {
        "sichuan/nodes.parquet": nodes.rename_columns({nodes.column_names[-1]: "label"}),
        "sichuan/edges.parquet": pa.table({"source": sources, "target": targets}),
    }


def _tolokers(paths: Sequence[Path]) -> Tables:
    tabs = pyarrow.csv.ParseOptions(delimiter="\t")
    nodes, edges = (pyarrow.csv.read_csv(path, parse_options=tabs) for path in paths)
    return {
        "tolokers/nodes.parquet": nodes.rename_columns({"banned": "label"}),
        "tolokers/edges.parquet": edges.select(["source", "target"]),
    }
