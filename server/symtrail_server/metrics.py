"""Prometheus metrics. Every label has a bounded set of values."""

from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter

import grpc
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from symtrail_server.gates import Gate
from symtrail_server.hosted import Hosted
from symtrail_server.limits import Limits

LABELLED_DETECTORS = 100

_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10, 60)
_REASONS = {
    grpc.StatusCode.INVALID_ARGUMENT: "invalid",
    grpc.StatusCode.NOT_FOUND: "not_found",
    grpc.StatusCode.FAILED_PRECONDITION: "conflict",
    grpc.StatusCode.RESOURCE_EXHAUSTED: "limit",
    grpc.StatusCode.ABORTED: "expired",
    grpc.StatusCode.UNAVAILABLE: "starting",
    grpc.StatusCode.UNAUTHENTICATED: "unauthenticated",
    grpc.StatusCode.DATA_LOSS: "storage",
    grpc.StatusCode.INTERNAL: "internal",
}
# By the field of a DetectorReading that each reports.
_DETECTOR_COUNTERS = {
    "steps": "Steps counted in the detector's life.",
    "untracked_steps": "Steps whose key found no room under max_keys.",
    "retractions": "How often a confirmed group was withdrawn.",
}
_DETECTOR_GAUGES = {
    "keys": "Distinct state-action pairs counted.",
    "pairs": "Pairs that the current revision serves.",
    "group_order": "Elements of the confirmed group, or 0.",
    "refresh_age_seconds": "Time since the last refresh of pairs or group.",
    "refresh_due": "1 while enough new steps await a refresh.",
    "memory_bytes": "Memory taken by counts and pairs.",
    "log_bytes": "Size of the stored batches.",
}


class Metrics:
    def __init__(self, backend: Hosted, limits: Limits) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_Readings(backend, limits))
        self.ready = Gauge("symtrail_ready", "1 while the server is serving.", registry=registry)
        self.steps = Counter("symtrail_steps", "Steps ingested.", registry=registry)
        self._calls = Counter(
            "symtrail_calls", "Calls and stream messages.", ["method", "code"], registry=registry
        )
        self._seconds = Histogram(
            "symtrail_call_duration_seconds",
            "Time taken by calls that succeeded.",
            ["method"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self._refusals = Counter(
            "symtrail_refusals", "Refused calls.", ["reason"], registry=registry
        )
        for reason in (*_REASONS.values(), "busy"):  # from 0, so that an alert sees the first one
            self._refusals.labels(reason)

    def watch_gates(self, gates: Mapping[str, Gate]) -> None:
        gauge = Gauge(
            "symtrail_active_calls", "Calls in progress.", ["kind"], registry=self.registry
        )
        for kind, gate in gates.items():
            gauge.labels(kind).set_function(lambda gate=gate: gate.inside)  # type: ignore[misc]

    def success_recorder(self, method: str) -> Callable[[float], None]:
        calls, seconds = self._calls.labels(method, "OK"), self._seconds.labels(method)

        def record(duration: float) -> None:
            calls.inc()
            seconds.observe(duration)

        return record

    def failed(self, method: str, code: grpc.StatusCode, reason: str | None) -> None:
        self._calls.labels(method, code.name).inc()
        if reason := reason or _REASONS.get(code):
            self._refusals.labels(reason).inc()


class _Readings(Collector):
    """Read at each scrape, so that a deleted detector's series end with it."""

    def __init__(self, backend: Hosted, limits: Limits) -> None:
        self._backend, self._limits = backend, limits

    def collect(self) -> Iterator[Metric]:
        readings, limits = self._backend.readings(), self._limits
        detectors = readings.detectors
        gauges = {
            "detectors": ("Detectors in service.", len(detectors)),
            "unavailable_detectors": ("Stored, but not loaded.", readings.unavailable_detectors),
            "memory_bytes": ("All counts and pairs.", sum(d.memory_bytes for d in detectors)),
            "store_bytes": ("Size of all logs and snapshots.", readings.store_bytes),
            "disk_free_bytes": ("Room left for the data folder.", readings.disk_free_bytes),
            "detectors_limit": ("--max-detectors.", limits.detectors),
            "memory_limit_bytes": ("--max-memory.", limits.memory),
            "memory_per_detector_limit_bytes": ("--max-detector-memory.", limits.detector_memory),
            "log_limit_bytes": ("--max-log-size.", limits.log_size),
        }
        for name, (meaning, value) in gauges.items():
            if value is not None:
                yield GaugeMetricFamily(f"symtrail_{name}", meaning, value)

        active = sorted(detectors, key=attrgetter("idle_seconds"))[:LABELLED_DETECTORS]
        for field, meaning in (_DETECTOR_COUNTERS | _DETECTOR_GAUGES).items():
            kind = CounterMetricFamily if field in _DETECTOR_COUNTERS else GaugeMetricFamily
            family = kind(f"symtrail_detector_{field}", meaning, labels=["detector"])
            for detector in active:
                family.add_metric([detector.name], float(getattr(detector, field)))
            yield family
