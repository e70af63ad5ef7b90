"""Summing a study up, as a table and a plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedfraud.research.experiment import Cell, Experiment, Study


@dataclass(frozen=True)
class StudyTable:
    study: Study
    cells: list[Cell]
    columns: dict[str, list[list[float]]]
    """For each measure and each cell, a value for each run. NaN is undefined, or a target not reached."""

    @property
    def header(self) -> list[str]:
        return self._with_variant("variant", [*self.study.grid, *self.columns])

    @property
    def rows(self) -> list[list[str]]:
        rows = []
        for place, cell in enumerate(self.cells):
            spreads = (_spread(name, values[place]) for name, values in self.columns.items())
            rows.append(self._with_variant(cell.variant, [*map(str, cell.point.values()), *spreads]))
        return rows

    def _with_variant(self, variant: str, others: list[str]) -> list[str]:
        return [variant, *others] if any(self.study.variants) else others


def _spread(name: str, values: Sequence[float]) -> str:
    known = [value for value in values if not np.isnan(value)]
    digits = 1 if name in ("seconds", "MB", "rounds to target") else 4
    if not known:
        return "-"
    text = f"{np.mean(known):.{digits}f} ± {np.std(known):.{digits}f}"
    return text if len(known) == len(values) else f"{text} ({len(known)} of {len(values)})"


def tabulate(experiment: Experiment, study: Study, cells: list[Cell], out: Path) -> StudyTable:
    from fedfraud.research.runs import Result

    def figures(result: Result) -> dict[str, float | None]:
        measured = dict(result.test) | {"card_precision": result.card_precision}
        found: dict[str, float | None] = {name: measured[name] for name in experiment.measures}
        first = next((name for name in found if name != "card_precision"), "average_precision")
        if comparison := result.comparison:
            own = (getattr(metrics, first) for metrics in comparison.alone.values() if metrics)
            alone = [value for value in own if value is not None]
            found |= {
                f"{first} alone": float(np.mean(alone)) if alone else None,
                f"{first} pooled": getattr(comparison.pooled, first),
            }
        if target := study.target:
            found["rounds to target"] = next(
                (point.number for point in result.history if (point.roc_auc or 0) >= target), None
            )
        return found | {"seconds": result.seconds, "MB": result.bytes_from_sites / 1e6}

    measured = [
        [figures(Result.model_validate_json(run.result_path(out).read_bytes())) for run in cell.runs]
        for cell in cells
    ]
    names = dict.fromkeys(name for cell in measured for name in cell[0])
    columns = {
        name: [np.array([seed.get(name) for seed in cell], float).tolist() for cell in measured]
        for name in names
    }
    return StudyTable(study, cells, columns)


def markdown(table: StudyTable) -> str:
    lines = (table.header, ["---"] * len(table.header), *table.rows)
    return f"## {table.study.name}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def plot(table: StudyTable, measures: Sequence[str], out: Path) -> None:
    """The grid's last key runs along the axis. Without a grid the variants do."""
    from matplotlib.figure import Figure

    lines: dict[str, list[tuple[str, int]]] = {}
    for place, cell in enumerate(table.cells):
        *rest, along = [cell.variant, *(f"{value}" for value in cell.point.values())]
        lines.setdefault(", ".join(filter(None, rest)), []).append((along, place))
    figure = Figure(figsize=(5 * len(measures), 4), layout="constrained")
    for axes, measure in zip(figure.subplots(1, len(measures), squeeze=False)[0], measures, strict=True):
        for name, points in lines.items():
            values = np.array([table.columns[measure][place] for _, place in points])
            style = "o-" if table.study.grid else "o"
            axes.errorbar(
                [along for along, _ in points],
                values.mean(axis=1),
                values.std(axis=1),
                fmt=style,
                capsize=3,
                label=name,
            )
        axes.set(xlabel=next(reversed(table.study.grid), ""), ylabel=measure)
        axes.tick_params(axis="x", labelrotation=0 if table.study.grid else 60)
        if len(lines) > 1:
            axes.legend()
    figure.savefig(out / f"{table.study.name}.svg")
