"""What a server counts, for Prometheus."""

from typing import Any

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Histogram,
    Info,
    generate_latest,
)
from starlette.responses import Response

from fraud_models.serving.published import Published

_SECONDS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.5, 2)
_SCORES = (0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9)


class Metrics:
    def __init__(self, published: Published) -> None:
        self._published, self._registry = published, CollectorRegistry()
        own: dict[str, Any] = {"namespace": "tabfraud", "registry": self._registry}
        self._requests = Counter("requests", "Requests answered.", ["route", "status"], **own)
        self._seconds = Histogram("request_seconds", "Time to answer.", ["route"], buckets=_SECONDS, **own)
        self._decisions = Counter("decisions", "Payments decided.", ["decision"], **own)
        self._scores = Histogram("score", "Probabilities of fraud.", buckets=_SCORES, **own)
        self._release = Info("release", "The release that is served.", **own)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def count_decisions(self, answers: list[dict[str, Any]]) -> None:
        for answer in answers:
            if "decision" in answer:
                self._decisions.labels(answer["decision"]).inc()
                self._scores.observe(answer["score"])

    def response(self) -> Response:
        bundle = self._published.bundle
        self._release.info({"release": bundle.release, "name": bundle.name})
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)
