"""The predict socket: onnxruntime over the newest snapshot, with no torch."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onlearn.export.snapshot import Snapshot
from onlearn.runtime.server.snapshot_loader import SnapshotLoader
from onlearn.runtime.wire.listener import Access, Listener, Sockets
from onlearn.runtime.wire.payloads import frame_of, image_of
from onlearn.runtime.wire.protocol import Request, RequestError
from onlearn.runtime.wire.requests import Find, Predict, Status
from onlearn.trainer import Detections, pixels
from onlearn.trainer.errors import OnlearnError
from onlearn.trainer.finding.finder import NOTHING_FINDABLE


class Query(NamedTuple):
    request: Request
    image: np.ndarray
    top: int


def serve(
    target: Path,
    endpoint: str,
    device: str,
    access: Access,
    stop: threading.Event,
    on_ready: Callable[[], None],
    on_swap: Callable[[Snapshot | None], None],
    heartbeat: Callable[[str], None] = lambda loop: None,
) -> None:
    with Sockets(access) as sockets:
        listener = sockets.listen(endpoint, "predict")
        loader = SnapshotLoader(target, device, on_swap)
        thread = threading.Thread(target=loader.follow, args=(stop, heartbeat), name="loader", daemon=True)
        thread.start()
        on_ready()
        served = {"predictions": 0, "unknown": 0, "seconds": 0.0}
        while not stop.is_set():
            heartbeat("answering")
            if listener.socket.poll(200):
                _answer_waiting(listener, loader, served)
        thread.join()


def _answer_waiting(listener: Listener, loader: SnapshotLoader, served: dict[str, float]) -> None:
    """Predictions that are already there share a run, and go first. A lone one waits for nothing."""
    snapshot, start = loader.current, time.perf_counter()
    queries: list[Query] = []
    searches: list[tuple[Request, Find]] = []
    for _ in range(snapshot.best_batch if snapshot else 1):
        request = listener.receive()
        try:
            asked = request.parse(Predict, Find, Status)
            if isinstance(asked, Predict):
                queries.append(_query(request, asked, snapshot))
            elif isinstance(asked, Find):
                searches.append((request, asked))
            else:
                request.reply(**_status(snapshot), **served)
        except Exception as error:
            request.fail(error)
        if not listener.socket.poll(0):
            break
    if snapshot and queries:
        _predict(queries, snapshot, loader, served, start)
    for request, asked in searches:
        try:
            request.reply(**_find(asked, snapshot, loader).as_reply())
        except Exception as error:
            request.fail(error)


def _predict(
    queries: list[Query], snapshot: Snapshot, loader: SnapshotLoader, served: dict[str, float], start: float
) -> None:
    requests, images, tops = zip(*queries, strict=True)
    try:
        try:
            predictions = snapshot.predict_each(images, tops)
        except OnlearnError as error:
            predictions = loader.leave_gpu(snapshot, error).predict_each(images, tops)
    except Exception as error:
        for request in requests:
            request.fail(error)
        return
    for request, prediction in zip(requests, predictions, strict=True):
        request.reply(**prediction.as_reply())
        served["predictions"] += 1
        served["unknown"] += prediction.label is None
        served["seconds"] += time.perf_counter() - start


def _query(request: Request, asked: Predict, snapshot: Snapshot | None) -> Query:
    image = image_of(asked, snapshot.image_size if snapshot else 1)
    if snapshot is None:
        raise RequestError("no_model", "no snapshot is in service: teach something first")
    return Query(request, pixels.resize(image, snapshot.image_size), asked.top)


def _find(asked: Find, snapshot: Snapshot | None, loader: SnapshotLoader) -> Detections:
    image, crop = frame_of(asked, None)  # whole, since a small thing is named from its own pixels
    if snapshot is None or not snapshot.finds:
        raise RequestError("no_model", NOTHING_FINDABLE)
    try:
        return snapshot.find(image, asked.min_confidence, crop)
    except OnlearnError as error:
        return loader.leave_gpu(snapshot, error).find(image, asked.min_confidence, crop)


def _status(snapshot: Snapshot | None) -> dict[str, Any]:
    return {
        "snapshot": snapshot.number if snapshot else None,
        "labels": snapshot.labels if snapshot else [],
        "provider": snapshot.provider if snapshot else None,
        "precision": snapshot.metadata["precision"] if snapshot else None,
        "finds": bool(snapshot and snapshot.finds),
    }
