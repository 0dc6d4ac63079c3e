"""File writes that survive a power cut."""

import hashlib
import os
import re
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def write_durably(path: Path, data: bytes) -> None:
    """After a crash `path` holds all of `data` or what it held before."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        _write_and_sync(partial, data, "wb")
        rename_durably(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def append_durably(path: Path, data: bytes) -> None:
    _write_and_sync(path, data, "ab")


def rename_durably(source: Path, target: Path) -> None:
    source.replace(target)
    if os.name == "posix":  # Windows cannot open a folder
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def sweep(folder: Path, ours: str, keep: set[str]) -> None:
    """Remove the files whose names start with the pattern `ours`, except those in `keep`."""
    for path in folder.iterdir():
        if re.match(ours, path.name) and path.name not in keep:
            path.unlink()


def _write_and_sync(path: Path, data: bytes, mode: str) -> None:
    with path.open(mode) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
