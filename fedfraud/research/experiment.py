"""An experiment file, and the runs that it asks for. docs/research.md describes the format."""

import itertools
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from fedfraud.research.folds import Fold, Folds
from fedfraud_common.secagg.masking import digest
from fedfraud_common.serialization import Record

Settings = dict[str, JsonValue]


class Study(Record):
    name: Annotated[str, Field(pattern=r"^[\w-]+$")]
    settings: Settings = Field(default_factory=dict)
    variants: dict[str, Settings] = Field(default_factory=lambda: {"": Settings()})
    """Named sets of settings, each of which is crossed with the grid."""
    grid: dict[str, Annotated[list[JsonValue], Field(min_length=1)]] = Field(default_factory=dict)
    seeds: tuple[int, ...] | None = None
    target: float | None = None
    """A validation ROC-AUC, to count the rounds until."""


class Run(Record):
    """One simulation."""

    data: str
    edges: str | None
    label: str
    test_share: float
    seed: int
    fold: Fold | None = None
    top_cards: int = 100
    settings: Settings

    def result_path(self, out: Path) -> Path:
        """It changes with the settings, the data and fedfraud's version, so no result is stale."""
        states = (Path(path).stat() for path in (self.data, self.edges) if path)
        stamp = (version("fedfraud"), [(state.st_size, state.st_mtime_ns) for state in states])
        return (
            out / "runs" / f"{digest(self.model_dump_json().encode(), repr(stamp).encode()).hex()[:20]}.json"
        )


class Cell(Record):
    """One row of a study's table: a variant at a point of the grid, run once for each fold and seed."""

    variant: str
    point: Settings
    runs: tuple[Run, ...]


class Experiment(Record):
    data: str
    edges: str | None = None
    label: str
    test_share: float = Field(0.2, gt=0, lt=1)
    folds: Folds | None = None
    top_cards: int = Field(100, ge=1)
    seeds: tuple[int, ...] = Field((0, 1, 2), min_length=1)
    measures: tuple[
        Literal[
            "average_precision",
            "roc_auc",
            "precision",
            "recall",
            "f1",
            "accuracy",
            "macro_recall",
            "macro_f1",
            "card_precision",
        ],
        ...,
    ] = Field(("average_precision", "roc_auc"), min_length=1)
    settings: Settings = Field(default_factory=dict)
    study: tuple[Study, ...] = Field(min_length=1)

    def cells(self, study: Study, folder: Path) -> list[Cell]:
        """`folder` is where relative paths start."""
        cells = []
        for (variant, own), values in itertools.product(
            study.variants.items(), itertools.product(*study.grid.values())
        ):
            point = dict(zip(study.grid, values, strict=True))
            runs = tuple(
                Run(
                    data=str(folder / self.data),
                    edges=str(folder / self.edges) if self.edges else None,
                    label=self.label,
                    test_share=self.test_share,
                    seed=seed,
                    fold=fold,
                    top_cards=self.top_cards,
                    settings=dict(sorted((self.settings | study.settings | own | point).items())),
                )
                for fold in (self.folds.each() if self.folds else [None])
                for seed in study.seeds or self.seeds
            )
            cells.append(Cell(variant=variant, point=point, runs=runs))
        return cells
