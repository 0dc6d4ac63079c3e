"""Finding the sample that crashes the learner, even by a segfault or a stall.

Each slice notes its samples in a file, and a start that finds the note gives each of them a strike.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

import torch

from onlearn.trainer.errors import OnlearnError
from onlearn.trainer.samples import Sample
from onlearn.trainer.storage.durable import read_marker, write_marker
from onlearn.trainer.storage.store import Store

FILE_NAME = "in-hand"
STRIKES_TO_GO_ALONE = 2  # one may be a kill that had nothing to do with it
STRIKES_TO_QUARANTINE = 4
NO_SAMPLES_FAULT = (OnlearnError, OSError, sqlite3.Error, torch.OutOfMemoryError, KeyboardInterrupt)

Task = Literal["place", "trace", "view", "train", "embed"]


class CrashTracker:
    def __init__(self, store: Store) -> None:
        self._path, self._store = store.folder / FILE_NAME, store
        self._strikes: dict[str, int] = store.note("strikes") or {}
        """By task and sample: crashes since that task last succeeded with it."""
        self.culprit: int | None = None
        """The sample that this start must quarantine."""
        match read_marker(self._path):
            case [str(task), [*ids]]:
                for key in ids:
                    self._strikes[f"{task} {key}"] = self._strikes.get(f"{task} {key}", 0) + 1
                if len(ids) == 1 and self._strikes[f"{task} {ids[0]}"] >= STRIKES_TO_QUARANTINE:
                    self.culprit = ids[0]
                    del self._strikes[f"{task} {ids[0]}"]
                store.set_note("strikes", self._strikes)
        write_marker(self._path, None)

    def is_suspect(self, task: Task, sample_id: int) -> bool:
        return self._strikes.get(f"{task} {sample_id}", 0) >= STRIKES_TO_GO_ALONE

    def narrowed(self, task: Task, samples: list[Sample]) -> list[Sample]:
        return samples[: len(self.narrowed_ids(task, [sample.id for sample in samples]))]

    def narrowed_ids(self, task: Task, ids: list[int]) -> list[int]:
        """Those before the first suspect, or that one alone."""
        suspects = (index for index, key in enumerate(ids) if self.is_suspect(task, key))
        return ids[: max(next(suspects, len(ids)), 1)]

    @contextmanager
    def watching(self, task: Task, ids: Sequence[int]) -> Iterator[None]:
        write_marker(self._path, [task, ids])
        try:
            yield
        except NO_SAMPLES_FAULT:
            write_marker(self._path, None)
            raise
        write_marker(self._path, None)
        if [key for key in ids if self._strikes.pop(f"{task} {key}", 0)]:
            self._store.set_note("strikes", self._strikes)
