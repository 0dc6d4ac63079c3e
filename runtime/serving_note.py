"""The file in which a daemon's server names the snapshot in service. A flush waits for it."""

import contextlib
from pathlib import Path

NAME = "serving"


def write(state: Path, snapshot: int) -> None:
    # Not durable, since a server writes it anew when it starts; and on a full disk serving must go on.
    with contextlib.suppress(OSError):
        (state / NAME).write_text(f"{snapshot}\n")


def read(state: Path) -> int:
    try:
        return int((state / NAME).read_text())
    except (OSError, ValueError):
        return 0
