"""The learn socket. It has a thread to itself, so that no answer waits behind training."""

import hashlib
import logging
import sqlite3
import threading
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import msgpack
import zmq

from onlearn.runtime import serving_note
from onlearn.runtime.protocol import Request, RequestError, bad_request
from onlearn.runtime.worker import Worker
from onlearn.trainer import pixels
from onlearn.trainer.samples import Arrival, clean_domain, clean_name, clean_role

log = logging.getLogger(__name__)

GROUP_SECONDS = 0.02  # a commit costs an fsync, so the samples that are waiting share one
FEW_SAMPLES = 20
MOST_FLUSHES = 1000
SERVER_PATIENCE_SECONDS = 60
COMPLAINT_SECONDS = 5


@dataclass
class _Flush:
    request: Request
    through: int
    snapshot: int | None = None
    settled_at: float | None = None


class Intake:
    def __init__(self, socket: zmq.Socket, worker: Worker, folder: Path) -> None:
        self.socket, self.worker, self.folder = socket, worker, folder
        self.stages, self.store = worker.stages, worker.stages.store
        self._group: list[tuple[Request, Arrival]] = []
        self._flushes: list[_Flush] = []
        self._last_complaint = -float("inf")

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            if self.socket.poll(10 if self._flushes else 200):
                deadline = time.monotonic() + GROUP_SECONDS
                while self.socket.poll(0) and time.monotonic() < deadline:
                    self._handle(Request.receive(self.socket))
                self._commit()
            self._answer_flushes()

    def _handle(self, request: Request) -> None:
        try:
            operation = request.parse(("learn", "flush", "status"))
            if operation == "learn":
                self._learn(request)
                return
            self._commit()  # what was sent before a flush or a status belongs in it
            if operation == "flush":
                self._flush(request)
            else:
                latest = self.worker.publisher.latest
                snapshot, device = latest["snapshot"] if latest else None, str(self.stages.backbone.device)
                request.reply(**self.stages.status(), snapshot=snapshot, device=device)
        except Exception as error:
            self._refuse(request, error)

    def _learn(self, request: Request) -> None:
        fields = request.fields
        try:
            label, domain = clean_name(fields.get("label"), "label"), clean_domain(fields.get("domain"))
            role, keep = clean_role(fields.get("role")), fields.get("keep")
            digest = _digest(request)
        except ValueError as error:
            raise bad_request(str(error)) from error
        if not isinstance(keep, bool | None):
            raise bad_request("keep must be true or false")
        if earlier := self.store.earlier_id(digest):
            request.reply(sample=earlier)
            return
        self._require_room(label)
        size = self.stages.settings.image_size
        image = pixels.compress(request.image(size), size)
        self._group.append((request, Arrival(image, label, domain, role, bool(keep), digest)))

    def _require_room(self, label: str) -> None:
        settings = self.worker.settings
        backlog = self.store.last_id() + len(self._group) - self.stages.trained
        if backlog < settings.common_backlog:
            return
        seen = self.store.seen(label) + Counter(arrival.label for _, arrival in self._group)[label]
        if backlog >= settings.backlog or seen >= FEW_SAMPLES:
            raise RequestError(
                "busy", f"{backlog} samples are waiting to be learned: send this one again later"
            )

    def _commit(self) -> None:
        group, self._group = self._group, []
        if not group:
            return
        try:
            ids = self.store.accept([arrival for _, arrival in group])
        except sqlite3.Error as error:
            is_full = error.sqlite_errorcode == sqlite3.SQLITE_FULL
            for request, _ in group:
                self._refuse(
                    request, RequestError("disk_full", "the disk is full: make room") if is_full else error
                )
            return
        self.worker.notice_arrival()
        for (request, _), sample in zip(group, ids, strict=True):
            request.reply(sample=sample)

    def _flush(self, request: Request) -> None:
        if any(
            (f.request.route, f.request.id) == (request.route, request.id)
            for f in self._flushes
            if request.id
        ):
            return  # a repeat, which the first one's reply will answer
        if len(self._flushes) >= MOST_FLUSHES:
            raise RequestError("busy", "too many flushes are waiting: send this one again later")
        self._flushes.append(_Flush(request, self.store.last_id()))

    def _answer_flushes(self) -> None:
        settled, now, waiting = self.worker.settled, time.monotonic(), []
        for flush in self._flushes:
            if flush.settled_at is None and flush.through <= settled.through:
                flush.snapshot, flush.settled_at = settled.snapshot, now
            if flush.settled_at is None:
                waiting.append(flush)
            elif serving_note.read(self.folder) >= (flush.snapshot or 0):
                reason = {"reason": settled.refusal} if settled.refusal else {}
                flush.request.reply(snapshot=flush.snapshot, published=not reason, **reason)
            elif now - flush.settled_at > SERVER_PATIENCE_SECONDS:
                message = (
                    f"snapshot {flush.snapshot} is written but the server has not loaded it: see the log"
                )
                self._refuse(flush.request, RequestError("internal", message))
            else:
                waiting.append(flush)
        self._flushes = waiting
        wanted = min((flush.through for flush in waiting if flush.settled_at is None), default=None)
        if wanted != self.worker.flush_through:
            self.worker.flush_through = wanted
            self.worker.wake.set()

    def _refuse(self, request: Request, error: Exception) -> None:
        request.fail(error)
        is_worth_saying = isinstance(error, RequestError) and error.code != "busy"
        if is_worth_saying and time.monotonic() - self._last_complaint > COMPLAINT_SECONDS:
            self._last_complaint = time.monotonic()
            log.warning("refused a request: %s", error)


def _digest(request: Request) -> bytes | None:
    """Of the id and the content, whatever the order of the keys."""
    if request.id is None:
        return None
    image = request.fields.get("image")
    parts = [image.get(key) for key in ("data", "shape", "order")] if isinstance(image, dict) else [image]
    parts += [request.fields.get(key) for key in ("id", "label", "domain", "role", "keep", "crop")]
    return hashlib.sha256(msgpack.packb(parts)).digest()[:16]
