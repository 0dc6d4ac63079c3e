"""The predict socket: onnxruntime over the newest snapshot, with no torch."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path

import numpy as np
import zmq

from onlearn.export.layout import snapshots_in
from onlearn.export.providers import providers_for
from onlearn.export.snapshot import Snapshot
from onlearn.runtime import endpoints
from onlearn.runtime.protocol import Request, RequestError, bad_request, is_integer
from onlearn.trainer.errors import OnlearnError

log = logging.getLogger(__name__)

DEFAULT_TOP = 5
LOOK_SECONDS = 0.05


class Follower:
    """Keeps `current` at the newest snapshot that loads. One is swapped in only when it is warm."""

    def __init__(self, target: Path, device: str, on_swap: Callable[[Snapshot], None]) -> None:
        self.target, self.device, self.on_swap = target, device, on_swap
        self.current: Snapshot | None = None
        self._tried: dict[Path, int] = {}
        providers_for(device)  # a device that is not there is an error now, not at the first snapshot
        if target.is_file():
            self._load(target)
        self.look()

    def follow(self, stop: threading.Event) -> None:
        while not stop.wait(LOOK_SECONDS):
            try:
                self.look()
            except (OnlearnError, OSError):
                continue  # the folder is away for now, and the loaded session still works

    def look(self) -> None:
        for path in reversed(snapshots_in(self.target)):
            modified = path.stat().st_mtime_ns
            if self._tried.get(path) != modified:
                try:
                    self._load(path)
                except OnlearnError as error:
                    self._tried[path] = modified
                    log.warning("%s", error)
            if self.current and self.current.path == path:
                return

    def _load(self, path: Path) -> None:
        modified = path.stat().st_mtime_ns
        snapshot = Snapshot(path, self.device)
        snapshot.run([np.zeros((snapshot.image_size, snapshot.image_size, 3), np.uint8)])
        self._tried = {other: when for other, when in self._tried.items() if other.exists()}
        if self.current:
            self._tried.pop(self.current.path, None)
        self._tried[path], self.current = modified, snapshot
        self.on_swap(snapshot)


def serve(
    target: Path,
    endpoint: str,
    device: str,
    insecure: bool,
    stop: threading.Event,
    on_ready: Callable[[], None],
    on_swap: Callable[[Snapshot], None],
) -> None:
    with zmq.Context() as context, endpoints.bind(context, endpoint, insecure) as socket:
        follower = Follower(target, device, on_swap)
        thread = threading.Thread(target=follower.follow, args=(stop,), name="follower", daemon=True)
        thread.start()
        on_ready()
        while not stop.is_set():
            if socket.poll(200):
                request = Request.receive(socket)
                try:
                    _answer(request, follower.current)
                except Exception as error:
                    request.fail(error)
        thread.join()


def _answer(request: Request, snapshot: Snapshot | None) -> None:
    if request.parse(("predict", "status")) == "status":
        request.reply(
            snapshot=snapshot.number if snapshot else None,
            labels=snapshot.labels if snapshot else [],
            provider=snapshot.provider if snapshot else None,
        )
        return
    top = request.fields.get("top")
    if top is not None and not is_integer(top, 1):
        raise bad_request("top must be a positive integer")
    image = request.image()
    if snapshot is None:
        raise RequestError("no_model", "there is no snapshot yet: teach something first")
    request.reply(**snapshot.predict(image, top or DEFAULT_TOP).as_reply())
