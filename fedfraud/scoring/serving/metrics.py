"""What `/metrics` shows. It holds counts only, and no value of any record."""

from collections.abc import Sequence

import prometheus_client as prometheus

from fedfraud.scoring.serving.records import JsonRecord

_LATENCY_BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.05, 0.25, 1)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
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

    def scored(self, results: Sequence[JsonRecord]) -> None:
        self._records.inc(len(results))
        self._alerts.inc(sum(result["alert"] for result in results))

    def text(self, version: str) -> bytes:
        self._model.info({"version": version})
        return prometheus.generate_latest(self._registry)
