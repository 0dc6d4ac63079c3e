"""Replies that wait for the worker, and then for the server to load what the worker made."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from onlearn.export.file_names import FOLDER, snapshot_name
from onlearn.export.integrity import is_intact
from onlearn.runtime.learner.link import Command, Reply, WorkerLink
from onlearn.runtime.server import served_snapshot
from onlearn.runtime.wire.protocol import Request, RequestError

MOST_WAITING = 1000
MOST_WAITING_PER_CLIENT = 16
SERVER_PATIENCE_SECONDS = 60


@dataclass
class _Waiting:
    request: Request
    reply: Reply
    done_at: float | None = None


class PendingReplies:
    def __init__(self, link: WorkerLink, folder: Path, refuse: Callable[[Request, Exception], None]) -> None:
        self._link, self._folder, self._refuse = link, folder, refuse
        self._waiting: list[_Waiting] = []

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def submit(self, request: Request, command: Command) -> None:
        """A repeat is answered by the first one's reply."""
        if request.id and any(
            (w.request.route, w.request.frames) == (request.route, request.frames) for w in self._waiting
        ):
            return
        own = sum(waiting.request.client == request.client for waiting in self._waiting)
        if len(self._waiting) >= MOST_WAITING or own >= MOST_WAITING_PER_CLIENT:
            raise RequestError("busy", "too many requests are waiting: send this one again later")
        self._waiting.append(_Waiting(request, self._link.submit(command)))

    def answer(self) -> None:
        self._waiting = [w for w in self._waiting if not (w.reply.done() and self._answered(w))]

    def _answered(self, waiting: _Waiting) -> bool:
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
            self._refuse(waiting.request, error)
            return True
        pinned = self._link.status.pointer if "snapshot" in reply else None
        waiting.request.reply(**reply, **({"pinned": pinned} if pinned else {}))
        return True

    def _is_served(self, snapshot: int) -> bool:
        serving, pointer = served_snapshot.read(self._folder), self._link.status.pointer
        if pointer is None:
            return serving >= snapshot
        # In place of a pinned snapshot that is damaged, the server has another.
        return serving == pointer or bool(
            pointer and not is_intact(self._folder / FOLDER / snapshot_name(pointer))
        )
