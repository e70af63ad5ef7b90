"""Writing a model in another system's format."""

from pathlib import Path

from fedfraud import overwriting
from fedfraud_common import files
from fedfraud_common.errors import FedfraudError
from fedfraud_common.model import Model

SUFFIXES = {"onnx": ".onnx", "xgboost": ".xgboost.json"}


def suffix_of(format: str) -> str:
    if format.lower() not in SUFFIXES:
        raise FedfraudError(f"unknown format {format!r}; choose {' or '.join(SUFFIXES)}")
    return SUFFIXES[format.lower()]


def write_export(model: Model, format: str, out: Path) -> None:
    overwriting.check(out, overwriting.EXPORT)
    if suffix_of(format) == ".onnx":
        from fedfraud.scoring.onnx_export import to_onnx

        files.write(out, to_onnx(model).SerializeToString())
    else:
        from fedfraud.scoring.xgboost_export import to_xgboost

        if out.suffix == ".ubj":
            raise FedfraudError(f"XGBoost would read {out} as binary JSON; let the name end in .json")
        files.write(out, to_xgboost(model))
