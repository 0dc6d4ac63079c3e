"""The learn socket's corrections. Each is read in the intake's thread, and carried out in the worker's."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from onlearn.runtime.learner import queries
from onlearn.runtime.learner.worker import Worker
from onlearn.runtime.wire.protocol import Request, bad_request
from onlearn.trainer.storage import corrections
from onlearn.trainer.storage.corrections import Corrected
from onlearn.trainer.storage.database import Database
from onlearn.trainer.storage.selection import Selection

log = logging.getLogger(__name__)

OPERATIONS = ("rename_class", "delete_class", "relabel_samples", "delete_samples", "pin", "unpin")
REMEMBERED = 100

Job = Callable[[], dict[str, Any]]


def job_for(worker: Worker, request: Request, operation: str) -> Job:
    if operation in ("pin", "unpin"):
        number = request.integer("snapshot") if operation == "pin" else None
        if operation == "pin" and number is None:
            raise bad_request("pin needs the number of a snapshot")
        return partial(_pin, worker, number)
    change = _change(request, operation, worker.stages.store.database)
    digest = request.digest("op", "label", "to", "ids", "since", "until", "quarantined")
    return partial(_correct, worker, change, operation, digest.hex() if digest else None)


def _change(request: Request, operation: str, database: Database) -> Callable[[], Corrected]:
    if operation == "rename_class":
        return partial(corrections.rename, database, request.name("label"), request.name("to"))
    if operation == "delete_class":
        return partial(corrections.delete_class, database, request.name("label"))
    selection = queries.selection(request)
    if selection in (Selection(), Selection(quarantined=False)):
        raise bad_request(f"{operation} needs at least one of ids, label, since, until and quarantined")
    if operation == "relabel_samples":
        return partial(corrections.relabel, database, selection, request.name("to"))
    return partial(corrections.delete_samples, database, selection)


def _correct(
    worker: Worker, change: Callable[[], Corrected], name: str, digest: str | None
) -> dict[str, Any]:
    database = worker.stages.store.database
    done: list[list[Any]] = database.note("corrections") or []

    def once() -> Corrected:
        corrected = change()
        if digest:
            database.set_note("corrections", [*done, [digest, corrected.samples]][-REMEMBERED:])
        return corrected

    samples = next((count for earlier, count in done if earlier == digest), None)
    if samples is None:
        samples = worker.stages.correct(once)
        log.info("%s: %d samples", name.replace("_", " "), samples)
    return {"samples": samples, **worker.show_correction()}


def _pin(worker: Worker, number: int | None) -> dict[str, Any]:
    worker.publisher.snapshots.pin(number)
    log.info("%s", f"pinned to snapshot {number}" if number else "following the newest snapshot")
    return worker.show_correction()
