"""The commands as functions. Each takes paths or tables in memory, and `score`'s keywords for reading them.

What a command would print as a warning is a Python warning.
"""

import os
import tempfile
import warnings
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow.parquet

from fedfraud import frames, overwriting
from fedfraud.scoring import export as exporting
from fedfraud.scoring.detector import Detector
from fedfraud.scoring.model_name import named
from fedfraud_client.data.files import Data
from fedfraud_client.data.source import Past, Reading, Signals, SiteData, open_table
from fedfraud_common.errors import FedfraudError
from fedfraud_common.model import Model

if TYPE_CHECKING:
    from fedfraud.evaluation.evaluation import Evaluation

PathLike = str | os.PathLike[str]


def evaluate(
    model: Detector | PathLike,
    data: Data,
    *,
    against: Detector | PathLike | None = None,
    by: str | Sequence[str] = (),
    since: date | None = None,
    until: date | None = None,
    top_cards: int = 100,
    out: PathLike | None = None,
    edges: Data | None = None,
    past: Past = None,
    signals: Signals = None,
    **reading: object,
) -> "Evaluation":
    """What evaluation.json holds: drift, and with labels detection. `out` is a folder for the report."""
    from fedfraud.evaluation.evaluate import evaluate as evaluate_rows

    if top_cards < 1:
        raise FedfraudError("top_cards must be at least 1")
    if out is not None:
        overwriting.check_folder(Path(out), overwriting.EVALUATION_RESULTS, data, edges, past)
    source = SiteData(data, edges, Reading.from_settings(reading, "evaluate")).after(past, signals)
    judged, rival = named(_source(model)), None if against is None else named(_source(against))
    columns = [by] if isinstance(by, str) else by
    result = evaluate_rows(judged, source, rival, top_cards, columns, since, until)
    _warn(source.table.warnings)
    if out is not None:
        from fedfraud.reports import publish_evaluation

        publish_evaluation(judged.model, result, Path(out))
    return result


def calibrate(
    model: Detector | PathLike,
    data: Data,
    *,
    alert_rate: float | None = None,
    edges: Data | None = None,
    past: Past = None,
    signals: Signals = None,
    **reading: object,
) -> Detector:
    """A copy of the model whose probabilities and threshold fit these rows."""
    from fedfraud.evaluation.calibrate import calibrate as refit

    source = SiteData(data, edges, Reading.from_settings(reading, "calibrate")).after(past, signals)
    result = refit(_loaded(model), source, alert_rate)
    unlabelled = [] if result.calibrated else ["Too few labels of one class: only the threshold has changed"]
    _warn([*source.table.warnings, *unlabelled, *result.warnings])
    return Detector(result.model)


def features(
    data: Data,
    *,
    entity: str | None = None,
    time: str | None = None,
    amount: str | None = None,
    model: Detector | PathLike | None = None,
    past: Past = None,
    signals: Signals = None,
    **reading: object,
) -> Any:
    """The table with each payment's card history added; or with `model`, the columns that it derives."""
    from fedfraud.features.history import write_derived, write_history

    source = SiteData(data, None, Reading.from_settings(reading, "features"))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "features.parquet")
        if model is not None and not (entity or time or amount):
            write_derived(_loaded(model), source.after(past, signals), path)
        elif entity and time and amount and model is past is signals is None:
            write_history(source.table, entity, time, amount, path)
        else:
            raise FedfraudError(
                "give `entity`, `time` and `amount`; or `model`, with its `past` and `signals`"
            )
        table = pyarrow.parquet.read_table(path)
    _warn(source.table.warnings)
    return frames.like(data, table, same_rows=not reading.get("query"))


def calls(
    records: Data,
    *,
    subscribers: Data | None = None,
    columns: Mapping[str, str] | None = None,
    outgoing: str = "1",
    incoming: str = "2",
    also: Mapping[str, Data] | None = None,
    **reading: object,
) -> tuple[Any, Any]:
    """The nodes and the edges that call records make.

    `columns` names the column of each role, such as `start`; or for the further records that `also` maps
    a prefix to, of each `PREFIX.ROLE`.
    """
    from fedfraud.features.calls import EDGES_FILE, NODES_FILE, Layout, convert_calls

    how, columns = Reading.from_settings(reading, "calls"), columns or {}
    further = {role: name for role, name in columns.items() if "." in role}
    own = {role: name for role, name in columns.items() if role not in further}
    with tempfile.TemporaryDirectory() as folder:
        done = convert_calls(
            open_table(records, how),
            None if subscribers is None else open_table(subscribers, how),
            Layout(own, str(outgoing), str(incoming), further),
            Path(folder),
            further={prefix: open_table(table, how) for prefix, table in (also or {}).items()},
        )
        nodes, edges = (pyarrow.parquet.read_table(Path(folder, name)) for name in (NODES_FILE, EDGES_FILE))
    if done.unowned_records:
        _warn([f"Left out {done.unowned_records:,} records without a subscriber's number"])
    return frames.like(records, nodes, same_rows=False), frames.like(records, edges, same_rows=False)


def export(model: Detector | PathLike, out: PathLike, *, format: str | None = None) -> None:
    """Write the model as `onnx` or `xgboost`. Without a `format`, a name that ends in .json means XGBoost."""
    format = format or ("xgboost" if Path(out).suffix == ".json" else "onnx")
    exporting.write_export(_loaded(model), format, Path(out))


def _source(model: Detector | PathLike) -> Model | Path:
    if not isinstance(model, Detector | str | os.PathLike):
        raise FedfraudError(f"a model is a Detector or a file's path, and not a {type(model).__name__}")
    return model.model if isinstance(model, Detector) else Path(model)


def _loaded(model: Detector | PathLike) -> Model:
    source = _source(model)
    return Model.load(source) if isinstance(source, Path) else source


def _warn(texts: Iterable[str]) -> None:
    for text in texts:
        warnings.warn(text, stacklevel=3)
