"""`/metrics` and `/health`. They ask the two sockets, so they answer even when a process is dead."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from onlearn.runtime.client.client import Client, status_or_code
from onlearn.runtime.settings import DaemonSettings
from onlearn.runtime.wire import endpoints
from onlearn.trainer.errors import SettingsError

TIMEOUT_SECONDS = 2
PER_CLASS = {
    "seen": "Samples acknowledged",
    "stored": "Samples in the memory",
    "probes": "Samples held out",
    "accuracy": "Accuracy on the probes, from 0 to 1",
    "forgetting": "Best earlier accuracy minus the current",
}


class _Daemon(Collector):
    def __init__(self, settings: DaemonSettings) -> None:
        self.settings = settings

    def statuses(self) -> list[dict[str, Any] | None]:
        learn, predict, key = self.settings.learn, self.settings.predict, self.settings.access.own_key
        with Client(learn, predict, timeout=TIMEOUT_SECONDS, retries=0, key=key) as client:
            replies = map(status_or_code, (client.status, client.server_status))
            return [reply if isinstance(reply, dict) else None for reply in replies]

    def collect(self) -> Iterator[Metric]:
        learner, server = self.statuses()
        up = GaugeMetricFamily("onlearn_up", "Whether the process answers", labels=["process"])
        up.add_metric(["learner"], bool(learner))
        up.add_metric(["server"], bool(server))
        yield up
        if learner:
            yield from _learner_metrics(learner)
        if server:
            yield GaugeMetricFamily("onlearn_snapshot_in_service", "0 for none", server["snapshot"] or 0)
            yield SummaryMetricFamily(
                "onlearn_prediction_seconds",
                "From request to reply",
                server["predictions"],
                server["seconds"],
            )
            yield CounterMetricFamily("onlearn_unknown_predictions", "Those with no label", server["unknown"])


def _learner_metrics(status: dict[str, Any]) -> Iterator[Metric]:
    yield CounterMetricFamily("onlearn_samples_accepted", "Samples acknowledged", status["accepted"])
    yield GaugeMetricFamily("onlearn_backlog", "Samples that training has not reached", status["backlog"])
    yield GaugeMetricFamily("onlearn_snapshot_newest", "0 for none", status["snapshot"] or 0)
    yield GaugeMetricFamily("onlearn_quarantined", "Samples that were set aside", status["quarantined"])
    yield CounterMetricFamily(
        "onlearn_discarded_steps", "Steps that were not finite", status["discarded_steps"]
    )
    yield GaugeMetricFamily("onlearn_disk_full", "Whether samples are refused for it", status["disk_full"])
    yield CounterMetricFamily("onlearn_written_bytes", "In the folder's life", status["bytes_written"])
    for key, meaning in PER_CLASS.items():
        family = GaugeMetricFamily(f"onlearn_class_{key}", meaning, labels=["class"])
        for label, row in status["classes"].items():
            if row[key] is not None:
                family.add_metric([label], row[key])
        yield family
    for key, count in (status["subscription"] or {}).items():
        yield CounterMetricFamily(f"onlearn_subscription_{key}", f"Published messages {key}", count)


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def serving_metrics(settings: DaemonSettings) -> Iterator[None]:
    host, port = endpoints.host_and_port(address := settings.metrics)
    if not settings.insecure and not endpoints.is_loopback(host):
        raise SettingsError(
            f"anyone who can reach {address} could read its labels: bind 127.0.0.1, or add --insecure"
        )
    daemon, registry = _Daemon(settings), CollectorRegistry()
    registry.register(daemon)
    prometheus = make_wsgi_app(registry)

    def route(environ: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/metrics":
            return prometheus(environ, respond)
        if environ["PATH_INFO"] != "/health":
            respond("404 Not Found", [("Content-Type", "text/plain")])
            return [b"There are /metrics and /health.\n"]
        health = dict(zip(("learner", "server"), map(bool, daemon.statuses()), strict=True))
        respond(
            "200 OK" if all(health.values()) else "503 Service Unavailable",
            [("Content-Type", "application/json")],
        )
        return [json.dumps(health).encode()]

    with _Server((host, port), _QuietHandler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket, server.server_name, server.server_port = endpoints.listen(address), host, port
        server.setup_environ()
        server.set_app(route)
        threading.Thread(target=server.serve_forever, args=(1,), name="metrics", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
