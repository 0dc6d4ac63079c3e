"""The room on the state folder's disk, and the reserve that lets a full one be emptied again."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from onlearn.trainer.database import FILE_NAME

RESERVE_NAME = "reserve"
STEP_BYTES = 8 * 2**20
LEFT_FREE_BYTES = 2**20


class Disk:
    def __init__(self, folder: Path) -> None:
        self._folder, self._reserve = folder, folder / RESERVE_NAME
        self._working_room = STEP_BYTES

    @property
    def free(self) -> int:
        return shutil.disk_usage(self._folder).free

    @property
    def has_room_for_samples(self) -> bool:
        """Samples stop first, so that those which were acknowledged can still be learned."""
        return self.free >= 2 * self._working_room

    @property
    def has_room_to_work(self) -> bool:
        return self.free >= self._working_room

    def tend(self) -> None:
        """Follow the folder's growth."""
        # About what a consolidation writes before it deletes: a checkpoint, a network and its snapshot.
        self._working_room = STEP_BYTES + sum(map(_size, self._folder.glob("weights/*")))
        # Erasing a row rewrites its pages through the log, so deleting everything needs the database's size.
        wanted = (_size(self._folder / FILE_NAME) // STEP_BYTES + 2) * STEP_BYTES
        held = _size(self._reserve)
        size = min(wanted, held + max(self.free - LEFT_FREE_BYTES, 0) // LEFT_FREE_BYTES * LEFT_FREE_BYTES)
        if size == held:
            return
        with (
            suppress(OSError),
            os.fdopen(os.open(self._reserve, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file,
        ):
            if size > held and hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)  # it takes the blocks and writes none
            else:
                file.truncate(size)

    def release_if_short(self) -> None:
        """Until the next `tend`."""
        if self.free < _size(self._reserve):
            self._reserve.unlink()

    @contextmanager
    def using_reserve(self) -> Iterator[None]:
        self.release_if_short()
        try:
            yield
        finally:
            self.tend()


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
