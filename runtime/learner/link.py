"""All that passes between the intake thread and the worker: commands one way, a status record the other."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, NamedTuple

from onlearn.runtime.wire.requests import Correction, Pin, Suspects, Unpin

Reply = Future[dict[str, Any]]


class WorkerStatus(NamedTuple):
    """As of the end of the worker's last slice."""

    device: str
    can_find: bool
    trained: int
    discarded_steps: int
    snapshot: int | None
    """The newest."""
    pointer: int | None
    """The snapshot to serve: None for the newest, and 0 for none."""
    bytes_written: int
    is_over_budget: bool
    room_for_samples: int
    """The free bytes that the disk must have for a sample to be taken."""


class FlushThrough(NamedTuple):
    sample_id: int


class Correct(NamedTuple):
    correction: Correction
    request: str | None
    """A digest by which a repeat is recognised."""


Command = FlushThrough | Correct | Pin | Unpin | Suspects


class WorkerLink:
    def __init__(self, status: WorkerStatus) -> None:
        self.status = status
        """The worker replaces it before it resolves a reply, so it is never older than one."""
        self._commands: SimpleQueue[tuple[Command, Reply]] = SimpleQueue()
        self._wake = threading.Event()

    def submit(self, command: Command) -> Reply:
        self._commands.put((command, reply := Reply()))
        self.wake()
        return reply

    def wake(self) -> None:
        self._wake.set()

    def take(self) -> Iterator[tuple[Command, Reply]]:
        """Those that are waiting now."""
        self._wake.clear()
        return (self._commands.get() for _ in range(self._commands.qsize()))

    def wait(self, seconds: float) -> None:
        self._wake.wait(seconds)
