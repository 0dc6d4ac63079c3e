"""`/metrics` and `/health`. They ask the two sockets, so they answer even when a process is dead."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from onlearn.runtime.client.channel import DaemonError
from onlearn.runtime.client.client import Client, status_or_code
from onlearn.runtime.settings import DaemonSettings
from onlearn.runtime.wire import endpoints
from onlearn.trainer.errors import SettingsError
from onlearn.trainer.samples import DEFAULT_QUESTION
from onlearn.trainer.storage.questions import question_folders

TIMEOUT_SECONDS = 2
Status = dict[str, Any]
Kind = type[CounterMetricFamily] | type[GaugeMetricFamily]

PER_QUESTION: list[tuple[Kind, str, str, str]] = [
    (CounterMetricFamily, "samples_accepted", "accepted", "Samples acknowledged"),
    (GaugeMetricFamily, "backlog", "backlog", "Samples that training has not reached"),
    (GaugeMetricFamily, "snapshot_newest", "snapshot", "0 for none"),
    (GaugeMetricFamily, "quarantined", "quarantined", "Samples that were set aside"),
    (CounterMetricFamily, "discarded_steps", "discarded_steps", "Steps that were not finite"),
]
PER_CLASS = {
    "seen": "Samples acknowledged",
    "stored": "Samples in the memory",
    "probes": "Samples held out",
    "accuracy": "Accuracy on the probes, from 0 to 1",
    "forgetting": "Best earlier accuracy minus the current",
}


class _Daemon(Collector):
    def __init__(self, folder: Path, settings: DaemonSettings) -> None:
        self._folder, self._settings = folder, settings
        self._questions = [DEFAULT_QUESTION]

    def statuses(self, questions: Iterable[str] = (DEFAULT_QUESTION,)) -> list[dict[str, Status]]:
        """The learner's and the server's, by question. A process that does not answer has none."""
        learn, predict, key = self._settings.learn, self._settings.predict, self._settings.access.own_key
        with Client(learn, predict, timeout=TIMEOUT_SECONDS, retries=0, key=key) as client:
            return [dict(_asked(ask, questions)) for ask in (client.status, client.server_status)]

    def collect(self) -> Iterator[Metric]:
        if self._folder.is_dir():
            self._questions = list(question_folders(self._folder))
        learner, server = self.statuses(self._questions)
        up = GaugeMetricFamily("onlearn_up", "Whether the process answers", labels=["process"])
        up.add_metric(["learner"], bool(learner))
        up.add_metric(["server"], bool(server))
        yield up
        if learner:
            yield from _learner_metrics(learner)
        if server:
            yield from _server_metrics(server)


def _asked(ask: Callable[..., Status], questions: Iterable[str]) -> Iterator[tuple[str, Status]]:
    for name in questions:
        with suppress(DaemonError):  # it has just been renamed or deleted
            if isinstance(status := status_or_code(partial(ask, question=name)), str):
                return
            yield name, status


def _learner_metrics(statuses: dict[str, Status]) -> Iterator[Metric]:
    for kind, name, key, meaning in PER_QUESTION:
        yield _by_question(kind(f"onlearn_{name}", meaning), statuses, key)
    status = statuses[DEFAULT_QUESTION]
    yield GaugeMetricFamily("onlearn_disk_full", "Whether samples are refused for it", status["disk_full"])
    yield CounterMetricFamily("onlearn_written_bytes", "In the folder's life", status["bytes_written"])
    for key, meaning in PER_CLASS.items():
        family = GaugeMetricFamily(f"onlearn_class_{key}", meaning)
        for question, own in statuses.items():
            for label, row in own["classes"].items():
                if row[key] is not None:
                    family.add_sample(family.name, _labels(question) | {"class": label}, row[key])
        yield family
    for key, count in (status["subscription"] or {}).items():
        yield CounterMetricFamily(f"onlearn_subscription_{key}", f"Published messages {key}", count)


def _server_metrics(statuses: dict[str, Status]) -> Iterator[Metric]:
    yield _by_question(GaugeMetricFamily("onlearn_snapshot_in_service", "0 for none"), statuses, "snapshot")
    seconds = SummaryMetricFamily("onlearn_prediction_seconds", "From request to reply")
    yield _by_question(_by_question(seconds, statuses, "predictions", "_count"), statuses, "seconds", "_sum")
    unknown = CounterMetricFamily("onlearn_unknown_predictions", "Those with no label")
    yield _by_question(unknown, statuses, "unknown")


def _by_question(family: Metric, statuses: dict[str, Status], key: str, suffix: str = "") -> Metric:
    name = family.name + ("_total" if family.type == "counter" else suffix)
    for question, status in statuses.items():
        family.add_sample(name, _labels(question), status[key] or 0)
    return family


def _labels(question: str) -> dict[str, str]:
    """The default question's series have no such label, so a daemon with one question shows none."""
    return {} if question == DEFAULT_QUESTION else {"question": question}


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def serving_metrics(folder: Path, settings: DaemonSettings) -> Iterator[None]:
    host, port = endpoints.host_and_port(address := settings.metrics)
    if not settings.insecure and not endpoints.is_loopback(host):
        raise SettingsError(
            f"anyone who can reach {address} could read its labels: bind 127.0.0.1, or add --insecure"
        )
    daemon, registry = _Daemon(folder, settings), CollectorRegistry()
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
