"""The geometry of the report's line charts. The template draws them as inline SVG."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedfraud_common.metrics.curves import Metrics
from fedfraud_server.runtime.outcome import Round

WIDTH, HEIGHT = 420, 270
LEFT, RIGHT, TOP, BOTTOM = 62, WIDTH - 20, 14, HEIGHT - 46
_MOST_POINTS = 400


@dataclass(frozen=True)
class Chart:
    x_title: str
    y_title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    line: str
    """An SVG polyline's points."""
    mark: tuple[float, float] | None


def _round_ticks(low: float, high: float, *, whole: bool = False) -> list[float]:
    rough = max((high - low) / 5, 1 if whole else 1e-4)
    step = next(s for s in 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10]) if s >= rough * 0.999)
    first = np.floor(low / step + 1e-9)
    return [
        round(float(step * n), 6) for n in np.arange(first, max(np.ceil(high / step - 1e-9), first + 1) + 1)
    ]


def _chart(
    titles: tuple[str, str],
    ticks: tuple[list[float], list[float]],
    label: str,
    points: Sequence[tuple[float, float]],
    mark: tuple[float, float] | None,
) -> Chart:
    def place(x: float, y: float) -> tuple[float, float]:
        across = np.interp(x, (ticks[0][0], ticks[0][-1]), (LEFT, RIGHT))
        return round(float(across), 1), round(
            float(np.interp(y, (ticks[1][0], ticks[1][-1]), (BOTTOM, TOP))), 1
        )

    return Chart(
        *titles,
        x_ticks=[(place(tick, 0)[0], format(tick, label)) for tick in ticks[0]],
        y_ticks=[(place(0, tick)[1], format(tick, label)) for tick in ticks[1]],
        line=" ".join("{},{}".format(*place(*point)) for point in points[:: len(points) // _MOST_POINTS + 1]),
        mark=mark and place(*mark),
    )


def precision_recall(precisions: Sequence[float], metrics: Metrics) -> Chart:
    points = [(0.0, precisions[0]), *((step / len(precisions), p) for step, p in enumerate(precisions, 1))]
    mark = (
        None if metrics.recall is None or metrics.precision is None else (metrics.recall, metrics.precision)
    )
    titles = ("Frauds caught (recall)", "Alerts that are fraud (precision)")
    return _chart(titles, (_round_ticks(0, 1), _round_ticks(0, 1)), ".0%", points, mark)


def training_curve(history: Sequence[Round], kept: int, unit: str) -> Chart | None:
    """None if fewer than two rounds were measured."""
    points = {float(r.number): r.loss for r in history if r.loss is not None}
    if len(points) < 2:
        return None
    ticks = _round_ticks(0, max(points), whole=True), _round_ticks(min(points.values()), max(points.values()))
    mark = (kept, points[kept]) if kept in points else None
    return _chart((unit, "Loss"), ticks, "g", list(points.items()), mark)
