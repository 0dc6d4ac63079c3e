"""A state folder, opened by its one writer."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import filelock

from onlearn.trainer.database import FILE_NAME, Database
from onlearn.trainer.errors import OnlearnError

LOCK_NAME = "lock"
LOCK_WAIT_SECONDS = 3  # for a learner that is still stopping


class State:
    """With no folder, a temporary one that goes when it is closed."""

    def __init__(self, folder: Path | str | None) -> None:
        with ExitStack() as stack:
            if folder is None:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="onlearn-"))
            self.folder = Path(folder)
            try:
                self._make_folder()
                lock = filelock.FileLock(self.folder / LOCK_NAME, LOCK_WAIT_SECONDS, thread_local=False)
                stack.enter_context(lock)
            except filelock.Timeout:
                raise OnlearnError(
                    f"{folder} is in use by another learner: stop it, or use another folder"
                ) from None
            except OSError as error:
                raise OnlearnError(
                    f"cannot write in {folder} ({error.strerror}): give a writable folder"
                ) from error
            self.database = Database(self.folder)
            stack.callback(self.database.close)
            self.close = stack.pop_all().close

    def _make_folder(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Start-up deletes strays from these two, so they must not be someone else's.
        for name in ("weights", "snapshots"):
            if (self.folder / name).exists() and not (self.folder / FILE_NAME).exists():
                raise OnlearnError(
                    f"{self.folder} holds {name}/ but is not a state folder: give an empty folder"
                )
