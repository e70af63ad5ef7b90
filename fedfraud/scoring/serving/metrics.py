"""What `/metrics` shows. It holds counts only, and no value of any record."""

import threading
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import prometheus_client as prometheus
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)

from fedfraud.scoring.serving.live_model import LiveModel
from fedfraud.scoring.serving.monitoring import SCORE_BOUNDS, Monitor
from fedfraud.scoring.serving.records import Parsed, Verdicts
from fedfraud.scoring.serving.shadow import Shadow
from fedfraud.scoring.serving.switching import Loaded
from fedfraud_common.features.schema import DAY

_LATENCY_BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.05, 0.25, 1)


class Metrics:
    def __init__(self, live: LiveModel) -> None:
        self._live = live
        self._monitor = Monitor(live.current)
        self._lock = threading.Lock()
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        registry.register(self)
        self._requests = prometheus.Counter(
            "fedfraud_requests", "Requests to /score.", ["status"], registry=registry
        )
        self._records = prometheus.Counter("fedfraud_records", "Records scored.", registry=registry)
        self._alerts = prometheus.Counter("fedfraud_alerts", "Records that alerted.", registry=registry)
        self._model = prometheus.Info("fedfraud_model", "The model being served.", registry=registry)
        self._seconds = prometheus.Histogram(
            "fedfraud_request_seconds", "Time to answer /score.", buckets=_LATENCY_BUCKETS, registry=registry
        )

    def answered(self, status: int, seconds: float) -> None:
        self._requests.labels(status).inc()
        self._seconds.observe(seconds)

    def scored(self, loaded: Loaded, parsed: Parsed, verdicts: Verdicts) -> None:
        self._records.inc(len(verdicts.scores))
        self._alerts.inc(int(np.count_nonzero(verdicts.scores >= loaded.scorer.model.threshold)))
        with self._lock:
            if self._current_monitor().loaded is loaded:
                self._monitor.add(parsed, verdicts)

    def _current_monitor(self) -> Monitor:
        if self._monitor.loaded is not self._live.current:
            self._monitor = Monitor(self._live.current)
        return self._monitor

    def text(self) -> bytes:
        self._model.info({"version": self._live.current.version})
        with self._lock:
            return prometheus.generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from _of_monitor(self._current_monitor())
        yield GaugeMetricFamily(
            "fedfraud_failing", "What /health lists as failing.", len(self._live.troubles)
        )
        if feed := self._live.enrichment.signals:
            yield GaugeMetricFamily(
                "fedfraud_signals_age_seconds", "Since the signal table was made.", feed.age_seconds
            )
            yield GaugeMetricFamily(
                "fedfraud_signals_last_day_timestamp_seconds",
                "The start of its last day.",
                feed.table.last_day * DAY,
            )
        if shadow := self._live.shadow:
            yield from _of_shadow(shadow)


def _histogram(name: str, about: str, counts: Sequence[int], total: float) -> Metric:
    buckets = zip([*map(str, SCORE_BOUNDS), "+Inf"], np.cumsum(counts).tolist(), strict=True)
    return HistogramMetricFamily(name, about, list(buckets), total)


def _labelled(family: CounterMetricFamily | GaugeMetricFamily, values: Iterable[tuple[str, float]]) -> Metric:
    for label, value in values:
        family.add_metric([label], value)
    return family


def _of_monitor(monitor: Monitor) -> Iterator[Metric]:
    monitor.count()
    yield _histogram(
        "fedfraud_score", "The served model's scores.", monitor.scores.tolist(), monitor.score_sum
    )
    kinds = (("gaps", "gap", "a gap"), ("unseen", "unseen", "a category that the model has no code for"))
    for (total, rate, what), totals, rates in zip(kinds, monitor.totals, monitor.rates, strict=True):
        counter = CounterMetricFamily(f"fedfraud_field_{total}", f"Records with {what}.", labels=["field"])
        gauge = GaugeMetricFamily(
            f"fedfraud_field_{rate}_rate", f"The recent share with {what}.", labels=["field"]
        )
        yield _labelled(counter, zip(monitor.fields, totals.tolist(), strict=True))
        yield _labelled(gauge, zip(monitor.fields, rates.tolist(), strict=True))


def _of_shadow(shadow: Shadow) -> Iterator[Metric]:
    found = shadow.comparison
    yield InfoMetricFamily("fedfraud_shadow_model", "The challenger.", {"version": shadow.version})
    yield CounterMetricFamily(
        "fedfraud_shadow_records", "Records that both models scored.", sum(found.scores)
    )
    yield _labelled(
        CounterMetricFamily(
            "fedfraud_shadow_skipped", "Records that the challenger did not score.", labels=["why"]
        ),
        {"behind": shadow.dropped, "unreadable": found.unreadable}.items(),
    )
    yield _labelled(
        CounterMetricFamily("fedfraud_shadow_alerts", "Records that alerted, by model.", labels=["by"]),
        {"both": found.both, "served": found.served_only, "challenger": found.challenger_only}.items(),
    )
    yield CounterMetricFamily(
        "fedfraud_shadow_score_difference",
        "The sum of the two scores' absolute differences.",
        found.difference,
    )
    yield _histogram("fedfraud_shadow_score", "The challenger's scores.", found.scores, found.score_sum)
