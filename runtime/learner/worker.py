"""The learner's loop in the daemon: which stage runs next, and when a snapshot is made."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, NamedTuple

from onlearn.export.parity import ParityError
from onlearn.export.publisher import Publisher
from onlearn.runtime.learner.progress_log import ProgressLog
from onlearn.runtime.learner.scheduling import Budget, StageScheduler
from onlearn.runtime.learner.write_budget import WriteBudget
from onlearn.runtime.settings import DaemonSettings
from onlearn.runtime.wire.protocol import RequestError
from onlearn.trainer.errors import OnlearnError
from onlearn.trainer.pipeline.current_model import Model
from onlearn.trainer.pipeline.network_version import NetworkVersion
from onlearn.trainer.pipeline.stages import Stages
from onlearn.trainer.storage.disk_space import DiskSpace

log = logging.getLogger(__name__)

SHARES = {"snapshot": 0.03, "admit": 0.3, "train": 0.35, "consolidate": 0.15}
PAUSE_SECONDS = 2.0
IDLE_SECONDS = 0.1
LONG_IDLE_SECONDS = 0.5
SNAPSHOT_BURST_SECONDS = 0.5
POLL_SECONDS = 1


class Settled(NamedTuple):
    """Every sample up to `through` is trained and, unless there is a `refusal`, in `snapshot`."""

    through: int
    snapshot: int | None
    refusal: str | None


class Worker:
    """The intake thread sets `flush_through` and calls `notice_arrival` and `submit`; it reads `settled`."""

    def __init__(
        self, stages: Stages, publisher: Publisher, disk: DiskSpace, settings: DaemonSettings
    ) -> None:
        self.stages, self.publisher, self.disk, self.settings = stages, publisher, disk, settings
        self.wear = WriteBudget(stages.store.database, settings)
        disk.poll()
        self.is_paused = False
        """For want of room on the disk."""
        self.hopeless_flush: int | None = None
        """One that needs that room."""
        self.flush_through: int | None = None
        self.settled = Settled(-1, None, None)
        self.wake = threading.Event()
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._owes_erasure = True  # a stop may have come just after a deletion
        self._progress_log = ProgressLog(stages, publisher.latest)
        self._turns = StageScheduler(SHARES)
        self._refusal: str | None = None
        self._unexportable: tuple[int, str] | None = None  # the memory's state when parity failed, and why
        self._last_arrival = self._last_consolidation = time.monotonic()
        self._last_snapshot = self._last_polled = -float("inf")
        self._snapshot_time = Budget(SHARES["snapshot"], SNAPSHOT_BURST_SECONDS)

    def notice_arrival(self) -> None:
        self._last_arrival = time.monotonic()
        self.wake.set()

    def submit(self, job: Callable[[], Any]) -> Future[Any]:
        """Have this done between two slices."""
        future: Future[Any] = Future()
        self._jobs.put((job, future))
        self.wake.set()
        return future

    def show_correction(self) -> dict[str, Any]:
        """Erase what was deleted, and make a snapshot whatever the budgets say."""
        self._owes_erasure = not self.stages.store.database.empty_log()
        if self.publisher.is_behind:
            self._snapshot(is_requested=True)
        self.publisher.point()
        self.settled = Settled(-1, None, None)  # a flush must name the corrected snapshot
        return {"snapshot": self._newest()}

    def run(self, stop: threading.Event, heartbeat: Callable[[str], None]) -> None:
        actions: dict[str, Callable[[], object]] = {
            "snapshot": self._snapshot,
            "admit": self.stages.admit,
            "train": lambda: self.stages.train(partial=True),
            "consolidate": self._consolidate,
        }
        while not stop.is_set():
            self.wake.clear()
            heartbeat("learning")
            self._do_jobs()
            self._poll()
            self._settle_flush()
            ready = [] if self.is_paused else self._ready()
            if not ready:
                is_pending = self.publisher.is_behind or self.stages.trained < self.stages.store.last_id()
                self.wake.wait(IDLE_SECONDS if is_pending else LONG_IDLE_SECONDS)
                continue
            stage, start = self._turns.choose(ready), time.monotonic()
            actions[stage]()
            self._turns.charge(stage, time.monotonic() - start, ready)
        if self.disk.has_room_to_work:
            with self.wear.charging("requested"):
                self.stages.checkpoint()
            self.wear.save()

    def _poll(self) -> None:
        if time.monotonic() - self._last_polled > POLL_SECONDS:
            self._last_polled = time.monotonic()
            self.disk.poll()
            self.publisher.inspect()
        was_paused, self.is_paused = self.is_paused, not self.disk.has_room_to_work
        if self.is_paused and not was_paused:
            log.error("the disk is full, so learning pauses: make room, or delete classes or samples")
        elif was_paused and not self.is_paused:
            log.info("there is room on the disk again, so learning resumes")
        if not self.is_paused:
            self.wear.poll()

    def _do_jobs(self) -> None:
        for _ in range(self._jobs.qsize()):
            job, future = self._jobs.get()
            is_short = not self.disk.has_room_for_samples
            try:
                with self.disk.using_reserve(), self.wear.charging("requested"):
                    reply = job()
                    if is_short:
                        self.stages.store.database.shrink()
                future.set_result(reply)
            except (OnlearnError, RequestError) as refusal:  # any other may have left the memory out of step
                future.set_exception(refusal)
        if self._owes_erasure:
            with self.disk.using_reserve():
                self._owes_erasure = not self.stages.store.database.empty_log()

    def _newest(self) -> int | None:
        latest = self.publisher.latest
        return latest["snapshot"] if latest and self.stages.published.has_model else None

    def _ready(self) -> list[str]:
        """The stages that have work, in order of precedence."""
        stages, now, flush = self.stages, time.monotonic(), self.flush_through
        is_quiet = now - self._last_arrival > PAUSE_SECONDS
        is_flushing = flush is not None and stages.consolidated < flush
        flush_awaits_consolidation = is_flushing and stages.trained >= (flush or 0)
        can_admit = stages.admit_stage.has_work
        is_full = stages.store.last_id() - stages.trained >= self.settings.common_backlog
        cannot_fill_batch = (is_quiet or is_full) and not can_admit
        can_train = stages.can_train(partial=cannot_fill_batch or self._ends_flush(flush))
        is_due = (is_quiet and not can_admit and not can_train) or (
            now - self._last_consolidation > self.settings.consolidate_interval
        )
        ready = {
            "snapshot": self._snapshot_is_due(
                now, is_idle=not (can_admit or can_train or stages.is_consolidating)
            ),
            "admit": can_admit,
            "train": can_train,
            "consolidate": stages.is_consolidating
            or flush_awaits_consolidation
            or (stages.needs_consolidation and is_due and self.wear.budgets["networks"].is_open),
        }
        order = ["snapshot", "admit", "consolidate", "train"] if flush_awaits_consolidation else list(ready)
        return [stage for stage in order if ready[stage]]

    def _ends_flush(self, flush: int | None) -> bool:
        return flush is not None and self.stages.trained < flush <= self.stages.admit_stage.finished_through()

    def _snapshot_is_due(self, now: float, is_idle: bool) -> bool:
        if now - self._last_snapshot < self.settings.snapshot_interval or not self.publisher.is_behind:
            return False
        if self._unexportable and self._unexportable[0] == self.stages.memory.revision:
            return False
        if self.stages.admit_stage.is_mid_class:
            return False
        is_awaited = self.publisher.is_urgent or self.stages.admit_stage.last_urgent > self.publisher.revision
        may_write = self.wear.budgets["readouts"].is_open or self.publisher.lacks_a_class
        return is_awaited or (may_write and (is_idle or self._snapshot_time.is_open))

    def _snapshot(self, is_requested: bool = False) -> None:
        """A new readout for the network in service. One made out of turn leaves no debt for the next."""
        start, is_first = time.monotonic(), self.publisher.latest is None  # it brings the trunk's weights
        is_in_turn = self.wear.budgets["readouts"].is_open and not (is_requested or is_first)

        def export() -> str | None:
            model = self.stages.published.model()
            return self._export(model, is_consolidated=False) if model else None

        with self.wear.charging("readouts" if is_in_turn else "requested"):
            reason = self.stages.recovering(export)
        self._unexportable = (self.stages.memory.revision, reason) if reason else None
        if reason:
            log.error("the new readout was not published: %s", reason)
        if self._snapshot_time.is_open:
            self._snapshot_time.spend(time.monotonic() - start)

    def _consolidate(self) -> None:
        with self.wear.charging("networks" if self.flush_through is None else "requested"):
            if edition := self.stages.consolidate():
                self._refusal = self.stages.recovering(lambda: self._publish(edition))
                if self._refusal:
                    self.stages.published.refusals += 1
                    log.warning("the newly trained network was not published: %s", self._refusal)
        self._last_consolidation = time.monotonic()

    def _publish(self, edition: NetworkVersion) -> str | None:
        """Return the reason if the edition is refused."""
        model = self.stages.published.candidate(edition)
        if model is None:  # every class has been deleted
            return None
        return self.stages.published.refusal_reason(model) or self._export(model, is_consolidated=True)

    def _export(self, model: Model, is_consolidated: bool) -> str | None:
        try:
            self._progress_log.on_snapshot(self.publisher.publish(model), is_consolidated)
        except ParityError as error:
            return str(error)
        finally:
            self._last_snapshot = time.monotonic()
        return None

    def _settle_flush(self) -> None:
        flush = self.flush_through
        is_hopeless = (
            self.is_paused
            and flush is not None
            and (flush > self.stages.consolidated or self.publisher.is_behind)
        )
        self.hopeless_flush = flush if is_hopeless else None
        if flush is None or is_hopeless or not self.settled.through < flush <= self.stages.consolidated:
            return
        if self.publisher.is_behind:
            self._snapshot(is_requested=True)
        refusal = self._refusal if self._newest() else "nothing has been taught"
        if self._unexportable and self.publisher.is_behind:
            refusal = self._unexportable[1]
        self.settled = Settled(self.stages.consolidated, self._newest(), refusal)
