"""The learn socket and the subscription. They have a thread to themselves, and never wait behind training."""

import logging
import sqlite3
import threading
import time
from collections import Counter, deque
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import zmq

from onlearn.runtime import correcting, endpoints, queries
from onlearn.runtime.deferred import Deferred
from onlearn.runtime.protocol import Request, RequestError, bad_request, refusing_bad_values
from onlearn.runtime.worker import Worker
from onlearn.trainer import OnlearnError, pixels
from onlearn.trainer.samples import Arrival, clean_domain, clean_role

log = logging.getLogger(__name__)

OPERATIONS = (
    "learn",
    "flush",
    "status",
    "samples",
    "suspects",
    "snapshots",
    "history",
    *correcting.OPERATIONS,
)
GROUP_SECONDS = 0.02  # a commit costs an fsync, so the samples that are waiting share one
FEW_SAMPLES = 20
MOST_HELD = 32
COMPLAINT_SECONDS = 5


class Intake:
    def __init__(self, socket: zmq.Socket, worker: Worker, folder: Path) -> None:
        self.socket, self.worker = socket, worker
        self.stages, self.store = worker.stages, worker.stages.store
        self._deferred = Deferred(worker, folder, self._refuse)
        self._group: list[tuple[Request, Arrival]] = []
        self._accepted = self.store.last_id()
        self._held: deque[Request] = deque()
        self._subscription = {"received": 0, "dropped": 0, "refused": 0}
        self._last_complaint = -float("inf")

    def run(self, stop: threading.Event) -> None:
        with ExitStack() as stack:
            poller = zmq.Poller()
            poller.register(self.socket, zmq.POLLIN)
            if publishers := self.worker.settings.publishers:
                poller.register(
                    stack.enter_context(endpoints.subscribe(self.socket.context, publishers)), zmq.POLLIN
                )
            while not stop.is_set():
                ready = poller.poll(10 if self._deferred else 200)
                for _ in range(len(self._held)):
                    self._handle(self._held.popleft())
                deadline = time.monotonic() + GROUP_SECONDS
                while ready:
                    for socket, _ in ready:
                        self._handle(Request.receive(socket))
                    ready = poller.poll(0) if time.monotonic() < deadline else []
                self._commit()
                self._deferred.answer()

    def _handle(self, request: Request) -> None:
        self._subscription["received"] += request.is_published
        try:
            operation = request.parse(OPERATIONS[:1] if request.is_published else OPERATIONS)
            if operation == "learn":
                self._learn(request)
            else:
                self._commit()  # what was sent before this belongs in it
                self._dispatch(request, operation)
        except Exception as error:
            self._refuse(request, error)

    def _dispatch(self, request: Request, operation: str) -> None:
        match operation:
            case "flush":
                self._deferred.flush(request)
            case "status":
                request.reply(**self._status())
            case "samples":
                request.reply(**queries.samples(self.stages, request))
            case "suspects":
                self._deferred.submit(request, partial(queries.suspects, self.stages, request))
            case "snapshots":
                request.reply(**queries.snapshots(self.worker.publisher))
            case "history":
                request.reply(history=self.worker.publisher.history.summaries())
            case _:
                self._deferred.submit(request, correcting.job_for(self.worker, request, operation))

    def _status(self) -> dict[str, Any]:
        publisher = self.worker.publisher
        return self.stages.status() | {
            "snapshot": publisher.latest["snapshot"] if publisher.latest else None,
            "pinned": publisher.pointer or None,
            "device": str(self.stages.backbone.device),
            "finds_objects": self.stages.settings.has_object_views,
            "subscription": self._subscription if self.worker.settings.publishers else None,
        }

    def _learn(self, request: Request) -> None:
        label, keep = request.name("label"), request.switch("keep")
        with refusing_bad_values():
            domain, role = clean_domain(request.fields.get("domain")), clean_role(request.fields.get("role"))
        digest = request.digest("label", "domain", "role", "keep", "crop")
        if digest and (earlier := self.store.earlier_id(digest)):
            request.reply(sample=earlier)
            return
        self._require_room(label, keep)
        size = self.stages.settings.image_size
        image = pixels.compress(request.image(size), size)
        self._group.append((request, Arrival(image, label, domain, role, keep, digest)))

    def _require_room(self, label: str, keep: bool) -> None:
        settings = self.worker.settings
        backlog = self._accepted + len(self._group) - self.stages.trained
        if backlog < settings.common_backlog:
            return
        seen = self.store.seen(label) + Counter(arrival.label for _, arrival in self._group)[label]
        if backlog >= settings.backlog or (seen >= FEW_SAMPLES and not keep):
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
            for request, _ in group:
                self._refuse(request, error)
            return
        self._accepted = max(self._accepted, *ids)
        self.worker.notice_arrival()
        for (request, _), sample in zip(group, ids, strict=True):
            request.reply(sample=sample)

    def _refuse(self, request: Request, error: Exception) -> None:
        if isinstance(error, sqlite3.Error) and error.sqlite_errorcode == sqlite3.SQLITE_FULL:
            error = RequestError("disk_full", "the disk is full: make room")
        elif isinstance(error, OnlearnError):
            error = bad_request(str(error))
        is_busy = isinstance(error, RequestError) and error.code == "busy"
        if request.is_published:
            self._subscription["dropped" if is_busy else "refused"] += 1
        elif is_busy and request.is_imagezmq and len(self._held) < MOST_HELD:
            self._held.append(request)  # such a sender would not try again, but it waits for its reply
            return
        request.fail(error)
        is_worth_saying = isinstance(error, RequestError) and not is_busy
        if is_worth_saying and time.monotonic() - self._last_complaint > COMPLAINT_SECONDS:
            self._last_complaint = time.monotonic()
            log.warning("refused a request: %s", error)
