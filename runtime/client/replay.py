"""Streaming a data set to a daemon."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Any

import numpy as np

from onlearn.runtime.client.channel import DaemonError
from onlearn.runtime.client.client import Client
from onlearn.runtime.sources.item import NO_LABEL, Item
from onlearn.runtime.wire.images import BadImage
from onlearn.trainer.errors import OnlearnError
from onlearn.trainer.samples import Role

log = logging.getLogger(__name__)

REPORT_SECONDS = 0.5
FLUSH_WITHIN_SAMPLES = 32
SKIPPED_CODES = ("bad_image", "too_large", "bad_request")


def replay(
    client: Client,
    items: Sequence[Item],
    rate: float | None = None,
    on_progress: Callable[[int, int], None] = lambda sent, learned: None,
    unknown: bool = False,
) -> dict[str, Any]:
    """Return when all is learned and served. An image that is refused is named in the log, and skipped.

    An item with no label is an example of an unknown. With `unknown` all are.
    """
    client.status()  # with no daemon, fail before anything is queued
    in_flight: deque[Item] = deque()
    skipped: list[str] = []
    sent = last_id = 0

    def skip(item: Item, error: Exception) -> None:
        skipped.append(item.name)
        log.warning("skipped %s: %s", item.name, error)

    def samples(run: Iterable[Item]) -> Iterator[tuple[bytes | np.ndarray, str, str | None, Role | None]]:
        due = time.monotonic()
        for item in run:
            try:
                payload = item.payload()
            except BadImage as error:
                skip(item, error)
                continue
            if rate:
                time.sleep(max(due - time.monotonic(), 0))
                due = max(due, time.monotonic() - 1) + 1 / rate  # after a stall, no long burst to catch up
            in_flight.append(item)
            yield payload, item.label, item.domain, item.role

    def report() -> int:
        status = client.status()
        untrained = min(max(last_id - (status["accepted"] - status["backlog"]), 0), sent)
        on_progress(sent + len(skipped), sent + len(skipped) - untrained)
        return untrained

    reported = time.monotonic()
    runs = groupby(items, key=lambda item: unknown or item.label == NO_LABEL)
    for outcome in chain.from_iterable(client.learn_many(samples(run), unknown=kind) for kind, run in runs):
        item = in_flight.popleft()
        if not isinstance(outcome, DaemonError):
            sent, last_id = sent + 1, max(last_id, outcome)
        elif outcome.code in SKIPPED_CODES:
            skip(item, outcome)
        else:
            raise OnlearnError(f"stopped at {item.name}, after {sent} samples: {outcome}")
        if time.monotonic() - reported > REPORT_SECONDS:
            report()
            reported = time.monotonic()
    if not sent:
        raise OnlearnError("none of the images could be sent: see the warnings above")
    while report() > FLUSH_WITHIN_SAMPLES:
        time.sleep(REPORT_SECONDS)
    flushed = client.flush()
    on_progress(len(items), len(items))
    return {"sent": sent, "skipped": skipped, **flushed}
