"""The file in which a daemon's server names the snapshot in service. A flush waits for it."""

from pathlib import Path

from onlearn.trainer.storage.durable import jot, jotted

NAME = "serving"


def write(state: Path, snapshot: int) -> None:
    jot(state / NAME, snapshot)


def read(state: Path) -> int:
    return snapshot if isinstance(snapshot := jotted(state / NAME), int) else 0
