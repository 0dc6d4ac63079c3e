"""The learn socket and the subscription. They have a thread to themselves, and never wait behind training."""

import logging
import sqlite3
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, get_args

import zmq

from onlearn.runtime.learner import queries
from onlearn.runtime.learner.backlog import FEW_SAMPLES, Backlog
from onlearn.runtime.learner.link import Correct, FlushThrough, WorkerLink
from onlearn.runtime.learner.pending_replies import PendingReplies
from onlearn.runtime.settings import DaemonSettings
from onlearn.runtime.wire import requests
from onlearn.runtime.wire.listener import Listener
from onlearn.runtime.wire.payloads import frame_of
from onlearn.runtime.wire.protocol import Request, RequestError, refusing_bad_values
from onlearn.trainer import LearnerSettings, OnlearnError
from onlearn.trainer.errors import Damaged, DiskFull, FolderMoved, LimitReached, storage_fault
from onlearn.trainer.pipeline.progress import status
from onlearn.trainer.samples import Arrival
from onlearn.trainer.storage.arrivals import Teaching
from onlearn.trainer.storage.disk_space import free_bytes
from onlearn.trainer.storage.store import Store

log = logging.getLogger(__name__)

OPERATIONS = get_args(requests.LearnSocket)
GROUP_SECONDS = 0.02  # a commit costs an fsync, so the samples that are waiting share one
REST_PER_WASTED_SECOND = 4
LONGEST_REST_SECONDS = 0.05
MOST_HELD = 32
COMPLAINT_SECONDS = 5
BUDGET_COMPLAINT_SECONDS = 3600
CODES: dict[type, str] = {
    DiskFull: "disk_full",
    LimitReached: "too_large",
    Damaged: "internal",
    FolderMoved: "internal",
}


class _Waiting(NamedTuple):
    """For the next commit."""

    request: Request
    teaching: Teaching
    arrivals: list[Arrival]


class Intake:
    def __init__(
        self,
        listeners: list[Listener],
        store: Store,
        link: WorkerLink,
        learner: LearnerSettings,
        settings: DaemonSettings,
    ) -> None:
        self._listeners = {listener.socket: listener for listener in listeners}
        self._store, self._link, self._learner, self._settings = store, link, learner, settings
        self._pending = PendingReplies(link, store.folder, self._refuse)
        self._group: list[_Waiting] = []
        common = settings.common_backlog
        self._backlog = Backlog(common, settings.backlog - common, store.last_id())
        self._held: deque[Request] = deque()
        self._subscription = {"received": 0, "dropped": 0, "refused": 0}
        self._complaints: dict[str, float] = {}
        self._wasted_seconds = 0.0

    def run(self, stop: threading.Event, heartbeat: Callable[[str], None]) -> None:
        poller = zmq.Poller()
        for socket in self._listeners:
            poller.register(socket, zmq.POLLIN)
        while not stop.is_set():
            heartbeat("intake")
            ready = poller.poll(10 if self._pending or self._held else 200)
            for _ in range(len(self._held)):
                self._handle(self._held.popleft())
            deadline = time.monotonic() + GROUP_SECONDS
            while ready:
                for socket, _ in ready:
                    request = self._listeners[socket].receive()
                    self._subscription["received"] += request.is_published
                    self._handle(request)
                ready = poller.poll(0) if time.monotonic() < deadline else []
            self._commit()
            self._pending.answer()
            # Refusing a flood must not take the time that would learn it. ZeroMQ holds the sender back.
            if self._wasted_seconds > GROUP_SECONDS / 4:
                time.sleep(min(REST_PER_WASTED_SECOND * self._wasted_seconds, LONGEST_REST_SECONDS))
                self._wasted_seconds = 0

    def _handle(self, request: Request) -> None:
        start = time.thread_time()
        try:
            asked = request.parse(requests.Learn) if request.is_published else request.parse(*OPERATIONS)
            if isinstance(asked, requests.Learn):
                self._learn(request, asked)
            else:
                self._commit()  # what was sent before this belongs in it
                self._dispatch(request, asked)
        except Exception as error:
            self._refuse(request, error)
            self._wasted_seconds += time.thread_time() - start

    def _dispatch(self, request: Request, asked: requests.LearnSocket) -> None:
        match asked:
            case requests.Status():
                request.reply(**self._status())
            case requests.Samples():
                request.reply(**queries.samples(self._store, asked))
            case requests.Snapshots():
                request.reply(**queries.snapshots(self._store))
            case requests.History():
                request.reply(**queries.history(self._store))
            case requests.Flush():
                self._pending.submit(request, FlushThrough(self._store.last_id()))
            case requests.Suspects() | requests.Pin() | requests.Unpin():
                self._pending.submit(request, asked)
            case _ if isinstance(asked, requests.Correction):
                digest = request.digest(
                    "op", "label", "to", "ids", "since", "until", "quarantined", "unknown"
                )
                self._pending.submit(request, Correct(asked, digest.hex() if digest else None))

    def _status(self) -> dict[str, Any]:
        worker = self._link.status
        return status(self._store, worker.trained, worker.discarded_steps) | {
            "snapshot": worker.snapshot,
            "pinned": worker.pointer or None,
            "device": worker.device,
            "finds_objects": self._learner.has_object_views,
            "subscription": self._subscription if self._settings.publishers else None,
            "bytes_written": worker.bytes_written,
            "over_budget": worker.is_over_budget,
            "disk_full": self._is_disk_full(),
            "folder_moved": self._is_folder_moved(),
        }

    def _is_folder_moved(self) -> bool:
        with suppress(FolderMoved):
            self._store.require_in_place()
            return False
        return True

    def _is_disk_full(self) -> bool:
        with suppress(FolderMoved):
            return free_bytes(self._store.folder) < self._link.status.room_for_samples
        return False

    def _learn(self, request: Request, asked: requests.Learn) -> None:
        teaching = Teaching(asked.label, asked.domain, asked.role, asked.keep, asked.boxes, asked.complete)
        box_keys = () if asked.boxes is None else ("boxes", "complete")  # stored digests have neither
        digest = request.digest("label", "domain", "role", "keep", "crop", *box_keys)
        teaching.require_support(self._learner, self._link.status.can_find)
        if digest and (earlier := self._store.earlier_id(digest)):
            _acknowledge(request, teaching, earlier)
            return
        is_new_pair = self._store.check_limits(teaching.labels, teaching.domain)
        self._require_room(request.client, teaching)
        settings = self._learner
        size = None if asked.boxes else settings.image_size
        with refusing_bad_values():
            arrivals = teaching.arrivals(*frame_of(asked, size, settings.frame_size), settings, digest)
        request.frames[-1] = request.fields["image"] = b""  # a group of large images would add up
        self._group.append(_Waiting(request, teaching, arrivals))
        for _ in arrivals:
            self._backlog.add(request.client)
        if is_new_pair:
            self._commit()

    def _require_room(self, client: bytes, teaching: Teaching) -> None:
        self._store.require_in_place()
        if self._is_disk_full():
            raise DiskFull("the disk is almost full: make room on it, or delete classes or samples")
        self._backlog.follow(self._link.status.trained)
        is_within_budget = not self._link.status.is_over_budget
        if is_within_budget and self._backlog.length < self._backlog.common:
            return
        unsaved = Counter(arrival.label for waiting in self._group for arrival in waiting.arrivals)
        is_priority = teaching.keep or any(
            self._store.seen(label) + unsaved[label] < FEW_SAMPLES for label in teaching.labels
        )
        if not (is_within_budget or is_priority):
            self._complain(
                "budget", "--sample-budget-gb is spent, so the stream is slowed", BUDGET_COMPLAINT_SECONDS
            )
            raise RequestError("busy", "--sample-budget-gb is spent: send this one again later, or raise it")
        if not self._backlog.has_place(client, is_priority):
            raise RequestError(
                "busy", f"{self._backlog.length} samples are waiting to be learned: send this one again later"
            )

    def _commit(self) -> None:
        group, self._group = self._group, []
        if not group:
            return
        try:
            ids = self._store.accept([arrival for waiting in group for arrival in waiting.arrivals])
        except sqlite3.Error as error:
            for waiting in group:
                self._refuse(waiting.request, error)
            return
        finally:
            self._backlog.take_back(self._store.last_id())
        self._link.wake()
        for request, teaching, arrivals in group:
            _acknowledge(request, teaching, ids[0])
            del ids[: len(arrivals)]

    def _refuse(self, request: Request, error: Exception) -> None:
        if isinstance(error, sqlite3.Error):
            error = storage_fault(error, self._store.folder) or error
        if isinstance(error, OnlearnError):
            error = RequestError(CODES.get(type(error), "bad_request"), str(error))
        is_busy = isinstance(error, RequestError) and error.code == "busy"
        if request.is_published:
            self._subscription["dropped" if is_busy else "refused"] += 1
        elif is_busy and request.is_imagezmq and len(self._held) < MOST_HELD:
            self._held.append(request)  # such a sender would not try again, but it waits for its reply
            return
        request.fail(error)
        if isinstance(error, RequestError) and not is_busy:
            self._complain(error.code, f"refused a request: {error}", COMPLAINT_SECONDS)

    def _complain(self, kind: str, text: str, every_seconds: float) -> None:
        if time.monotonic() - self._complaints.get(kind, -float("inf")) > every_seconds:
            self._complaints[kind] = time.monotonic()
            log.warning("%s", text)


def _acknowledge(request: Request, teaching: Teaching, first_id: int) -> None:
    request.reply(**{"sample" if teaching.boxes is None else "samples": teaching.ids(first_id)})
