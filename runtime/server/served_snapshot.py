"""The file in which a daemon's server names the snapshot in service. A flush waits for it."""

from pathlib import Path

from onlearn.trainer.storage.durable import read_marker, write_marker

NAME = "serving"


def write(state: Path, snapshot: int) -> None:
    write_marker(state / NAME, snapshot)


def read(state: Path) -> int:
    return snapshot if isinstance(snapshot := read_marker(state / NAME), int) else 0
