"""A state folder, opened by its one writer."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import filelock

from onlearn.trainer.errors import OnlearnError, explaining_storage
from onlearn.trainer.storage.database import FILE_NAME, Database
from onlearn.trainer.storage.disk_space import DiskSpace
from onlearn.trainer.storage.durable import make_private_folder
from onlearn.trainer.storage.store import Store

LOCK_NAME = "lock"
LOCK_WAIT_SECONDS = 3  # for a learner that is still stopping
SUBFOLDERS = ("weights", "snapshots")


class StateFolder:
    """With no folder, a temporary one that goes when it is closed."""

    def __init__(self, folder: Path | str | None) -> None:
        with ExitStack() as stack:
            is_temporary = folder is None
            if folder is None:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="onlearn-"))
            self.folder = Path(folder)
            try:
                self._make_folder()
                lock = filelock.FileLock(
                    self.folder / LOCK_NAME, LOCK_WAIT_SECONDS, mode=0o600, thread_local=False
                )
                stack.enter_context(lock)
            except filelock.Timeout:
                raise OnlearnError(
                    f"{folder} is in use by another learner: stop it, or use another folder"
                ) from None
            except OSError as error:
                raise OnlearnError(
                    f"cannot write in {folder} ({error.strerror}): give a writable folder"
                ) from error
            self.disk = DiskSpace(self.folder)
            with explaining_storage(self.folder), self.disk.opening_database():
                self.database = Database(self.folder)
            stack.callback(self.database.close)
            if is_temporary:  # nothing will open it after a power cut
                self.database.rows("PRAGMA synchronous = OFF")
            self.store = Store(self.database)
            with explaining_storage(self.folder):
                self.store.weights.sweep()
            self.close = stack.pop_all().close

    def _make_folder(self) -> None:
        make_private_folder(self.folder)
        database, subfolders = self.folder / FILE_NAME, [self.folder / name for name in SUBFOLDERS]
        for path in self.folder, database, *subfolders:
            if path.exists() and not os.access(path, os.W_OK):
                raise OnlearnError(f"cannot write in {path}, which is read-only: give a writable folder")
        # Start-up deletes what the database does not list from these two.
        for subfolder in filter(Path.exists, subfolders):
            if not (database.exists() and database.stat().st_size):
                raise OnlearnError(
                    f"{self.folder} holds {subfolder.name}/ but is not a state folder: give an empty folder, "
                    f"or restore its {FILE_NAME}"
                )
