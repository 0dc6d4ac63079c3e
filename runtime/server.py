"""The predict socket: onnxruntime over the newest snapshot, with no torch."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import zmq

from onlearn.export.layout import folder_of, snapshots_in
from onlearn.export.providers import providers_for
from onlearn.export.snapshot import Snapshot
from onlearn.runtime import endpoints
from onlearn.runtime.protocol import Request, RequestError, bad_request, is_integer
from onlearn.trainer.errors import OnlearnError

log = logging.getLogger(__name__)

DEFAULT_TOP = 5
WATCH_SECONDS = 0.05
SOON_SECONDS = 1
RARELY_SECONDS = 10


class Follower:
    """Keeps `current` at the newest snapshot that loads. One is swapped in only when it is warm."""

    def __init__(self, target: Path, device: str, on_swap: Callable[[Snapshot], None]) -> None:
        self.target, self.device, self.on_swap = target, device, on_swap
        self.current: Snapshot | None = None
        self._loaded: tuple[Path, int] | None = None
        self._failed: set[Path] = set()
        providers_for(device)  # a device that is not there is an error now, not at the first snapshot
        if target.is_file():
            self._load(target)
        self.look()

    def follow(self, stop: threading.Event) -> None:
        """Look when the folder changes; again soon, in case a file was half copied; and then rarely."""
        seen, due = None, 0.0
        while not stop.wait(WATCH_SECONDS):
            with contextlib.suppress(OnlearnError, OSError):  # if the folder is away, the session still works
                modified = folder_of(self.target).stat().st_mtime_ns
                if modified != seen or time.monotonic() > due:
                    self.look()
                    seen, due = (
                        modified,
                        time.monotonic() + (SOON_SECONDS if modified != seen else RARELY_SECONDS),
                    )

    def look(self) -> None:
        failed = set()
        for path in reversed(snapshots_in(self.target)):
            try:
                if self._loaded != (path, path.stat().st_mtime_ns):
                    self._load(path)
                break
            except OnlearnError as error:
                failed.add(path)
                if path not in self._failed:
                    log.warning("%s", error)
        self._failed = failed

    def _load(self, path: Path) -> None:
        modified = path.stat().st_mtime_ns
        snapshot = Snapshot(path, self.device)
        snapshot.run([np.zeros((snapshot.image_size, snapshot.image_size, 3), np.uint8)])
        self._loaded, self.current = (path, modified), snapshot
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
