"""The learn socket's corrections. Each is read in the intake's thread, and carried out in the worker's."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from onlearn.runtime.learner.worker import Worker
from onlearn.runtime.wire import requests
from onlearn.runtime.wire.protocol import Request
from onlearn.trainer.storage import corrections
from onlearn.trainer.storage.corrections import Corrected
from onlearn.trainer.storage.database import Database

log = logging.getLogger(__name__)

REMEMBERED = 100

Job = Callable[[], dict[str, Any]]


def job_for(
    worker: Worker, request: Request, asked: requests.Correction | requests.Pin | requests.Unpin
) -> Job:
    if isinstance(asked, requests.Pin | requests.Unpin):
        return partial(_pin, worker, asked.snapshot if isinstance(asked, requests.Pin) else None)
    change = _change(asked, worker.stages.store.database)
    digest = request.digest("op", "label", "to", "ids", "since", "until", "quarantined")
    return partial(_correct, worker, change, asked.op, digest.hex() if digest else None)


def _change(asked: requests.Correction, database: Database) -> Callable[[], Corrected]:
    match asked:
        case requests.RenameClass():
            return partial(corrections.rename, database, asked.label, asked.to)
        case requests.DeleteClass():
            return partial(corrections.delete_class, database, asked.label)
        case requests.RelabelSamples():
            return partial(corrections.relabel, database, asked.selection, asked.to)
        case requests.DeleteSamples():
            return partial(corrections.delete_samples, database, asked.selection)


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
