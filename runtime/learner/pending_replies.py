"""Replies that wait for the worker, and then for the server to load what the worker made."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onlearn.export.integrity import is_intact
from onlearn.runtime.learner.worker import Worker
from onlearn.runtime.server import served_snapshot
from onlearn.runtime.wire.protocol import Request, RequestError
from onlearn.trainer.errors import DiskFull

MOST_WAITING = 1000
MOST_WAITING_PER_CLIENT = 16
SERVER_PATIENCE_SECONDS = 60


@dataclass
class _Waiting:
    request: Request
    reply: Future[dict[str, Any]] = field(default_factory=Future)
    flush_through: int | None = None
    done_at: float | None = None


class PendingReplies:
    def __init__(self, worker: Worker, folder: Path, refuse: Callable[[Request, Exception], None]) -> None:
        self.worker, self.folder, self.refuse = worker, folder, refuse
        self._waiting: list[_Waiting] = []

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def flush(self, request: Request) -> None:
        if self._is_new(request):
            self._waiting.append(_Waiting(request, flush_through=self.worker.stages.store.last_id()))

    def submit(self, request: Request, job: Callable[[], dict[str, Any]]) -> None:
        if self._is_new(request):
            self._waiting.append(_Waiting(request, self.worker.submit(job)))

    def answer(self) -> None:
        self._waiting = [waiting for waiting in self._waiting if not self._answered(waiting)]
        unsettled = (
            w.flush_through for w in self._waiting if w.flush_through is not None and not w.reply.done()
        )
        if (wanted := min(unsettled, default=None)) != self.worker.flush_through:
            self.worker.flush_through = wanted
            self.worker.wake.set()

    def _is_new(self, request: Request) -> bool:
        """A repeat is answered by the first one's reply."""
        if request.id and any(
            (w.request.route, w.request.frames) == (request.route, request.frames) for w in self._waiting
        ):
            return False
        own = sum(waiting.request.client == request.client for waiting in self._waiting)
        if len(self._waiting) >= MOST_WAITING or own >= MOST_WAITING_PER_CLIENT:
            raise RequestError("busy", "too many requests are waiting: send this one again later")
        return True

    def _answered(self, waiting: _Waiting) -> bool:
        settled = self.worker.settled
        if not waiting.reply.done():
            if waiting.flush_through is None:
                return False
            if waiting.flush_through > settled.through:
                is_stuck = waiting.flush_through == self.worker.hopeless_flush
                if is_hopeless := is_stuck and not self.worker.disk.has_room_to_work:
                    self.refuse(waiting.request, DiskFull("the disk is too full to learn: make room on it"))
                return is_hopeless
            reason = {"reason": settled.refusal} if settled.refusal else {}
            waiting.reply.set_result({"snapshot": settled.snapshot, "published": not reason, **reason})
        waiting.done_at = waiting.done_at or time.monotonic()
        try:
            reply = waiting.reply.result()
            if "snapshot" in reply and not self._is_served(reply["snapshot"] or 0):
                if time.monotonic() - waiting.done_at < SERVER_PATIENCE_SECONDS:
                    return False
                raise RequestError(
                    "internal", "it is done, but the server has not loaded the result: see the log"
                )
        except Exception as error:
            self.refuse(waiting.request, error)
            return True
        pinned = self.worker.publisher.pointer if "snapshot" in reply else None
        waiting.request.reply(**reply, **({"pinned": pinned} if pinned else {}))
        return True

    def _is_served(self, snapshot: int) -> bool:
        serving, pointer = served_snapshot.read(self.folder), self.worker.publisher.pointer
        if pointer is None:
            return serving >= snapshot
        # In place of a pinned snapshot that is damaged, the server has another.
        return serving == pointer or bool(
            pointer and not is_intact(self.worker.publisher.snapshots.path(pointer))
        )
