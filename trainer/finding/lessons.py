"""Which of the memory's pictures teach the patch readout, and what each has taught.

A lesson is a frame with all its boxes, a background, or a sample that has a mask. It depends on the trunk
alone, so training never outdates it.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, islice, zip_longest
from zlib import crc32

import numpy as np

from onlearn.trainer.finding import patch_readout
from onlearn.trainer.finding.finder import Finder, Framing
from onlearn.trainer.finding.lesson_rows import LessonRows, mask_box
from onlearn.trainer.finding.patch_rows import row_type
from onlearn.trainer.memory.memory import Memory
from onlearn.trainer.samples import MASK_SIDE, NO_CLASS, Sample
from onlearn.trainer.views.feature_cache import FeatureCache

MOST_LESSONS = 100
FRAMES_A_CLASS, NEWEST_FRAMES = 12, 4
MASKS_A_CLASS = 4
FIRST_LESSONS = 3
ZOOMS = (1.2, 2.0)

Key = tuple[int, ...]
"""The ids of a lesson's samples. When they change, it is another lesson."""


class Lessons:
    def __init__(self, memory: Memory, cache: FeatureCache) -> None:
        self._memory, self._backbone, self._masks = memory, cache.backbone, cache.views.masks
        self._store, self.source = memory.store, LessonRows(memory, cache)
        kind = row_type(cache.backbone.width)
        stored = memory.store.derived.lessons() if self._can_find else {}
        self._rows = {key: np.frombuffer(data, kind) for key, data in stored.items()}
        self._chosen: list[Key] = []
        self._chosen_at = -1
        self._solved: tuple[object, np.ndarray] | None = None

    @property
    def _can_find(self) -> bool:
        return self._backbone.can_find and self._memory.settings.readout == "solved"

    def due(self, only_first: bool) -> Key | None:
        """The next to be made. A class that has few goes first."""
        if not (missing := [key for key in self._choose() if key not in self._rows]):
            return None
        made = self._made()
        counts = {key: min(made[class_id] for class_id in self._classes(key)) for key in missing}
        key = min(missing, key=counts.__getitem__)
        return None if only_first and counts[key] >= FIRST_LESSONS else key

    def is_awaited(self, key: Key) -> bool:
        """Whether it has just made the newest class findable, or is the last of that one's first lessons."""
        newest = max(self._memory.reservoir.by_class, default=NO_CLASS)
        is_boxed = bool(self._memory.held[key[0]].boxed_in)
        return is_boxed and newest in self._classes(key) and self._made()[newest] in (1, FIRST_LESSONS)

    def _made(self) -> Counter[int]:
        return Counter(chain.from_iterable(map(self._classes, filter(self._is_held, self._rows))))

    def make(self, key: Key, is_suspect: bool = False) -> None:
        """A lesson that is suspected of crashing the learner is left empty."""
        rows = self.source.nothing() if is_suspect else self.source.rows(self._memory.still_held(key))
        self._rows[key] = rows
        chosen = self._choose()
        spare = sum(other not in self._rows for other in chosen)
        # What is no longer chosen goes on teaching until its successor is made.
        outdated = [other for other in self._rows if other not in chosen]
        standing = [other for other in outdated if self._is_held(other) and not set(other) & set(key)]
        gone = set(outdated) - set(standing[len(standing) - spare :] if spare < len(standing) else standing)
        self._rows = {other: self._rows[other] for other in self._rows if other not in gone}
        with self._store.transaction():
            self._store.derived.replace_lessons(gone, key, rows.tobytes())
            self._memory.revise()

    def finder(self, class_ids: Sequence[int]) -> Finder | None:
        """For a readout of these classes. None if no thing has been shown with a box or a mask."""
        held = self._memory.held
        keys = sorted(key for key, rows in self._rows.items() if self._is_held(key) and len(rows))
        if not any(self._rows[key]["sample"].any() for key in keys):
            return None
        if not (framings := self._framings(class_ids, keys)):
            return None
        class_of = {key: held[key].class_id for key in chain.from_iterable(keys)}
        if self._solved is None or self._solved[0] != (keys, class_of):
            complete = self._store.frames.complete_boxes()
            lessons = [
                patch_readout.Taught(self._rows[key], max(complete & set(key), default=0)) for key in keys
            ]
            first_of = {
                class_id: members[0].id for class_id, members in self._memory.reservoir.by_class.items()
            }
            self._solved = (keys, class_of), patch_readout.solve(lessons, class_of, first_of)
        return Finder(self._solved[1], framings, self._backbone.patch_size)

    def _framings(self, class_ids: Sequence[int], keys: list[Key]) -> list[Framing]:
        classes = [self._memory.reservoir.by_class.get(class_id, []) for class_id in class_ids]
        boxed = [place for place, members in enumerate(classes) if any(s.boxed_in for s in members)]
        masked = [place for place, members in enumerate(classes) if any(s.id in self._masks for s in members)]
        boxes = [mask_box(self._masks[key[0]].pixels) for key in keys if key[0] in self._masks]
        zoom = np.median([MASK_SIDE / np.sqrt(box[2:].prod()) for box in boxes]) if boxes else ZOOMS[1]
        framings = Framing(0, boxed), Framing(round(float(np.clip(zoom, *ZOOMS)), 2), masked)
        return [framing for framing in framings if framing.classes]

    def _choose(self) -> list[Key]:
        """Classes take turns, the newest first, so that the cost does not grow with the memory."""
        if self._can_find and self._chosen_at != self._memory.revision:
            memory, frames = self._memory, defaultdict(list)
            for sample in (*memory.reservoir, *memory.unknowns):
                if sample.boxed_in:
                    frames[sample.boxed_in].append(sample.id)
            if not (frames or self._masks):
                self._chosen, self._chosen_at = [], memory.revision
                return []
            keys = {frame: tuple(sorted(ids)) for frame, ids in frames.items()}
            classes = [members for _, members in sorted(memory.reservoir.by_class.items(), reverse=True)]
            ranked = [self._ranked(members, keys) for members in (*classes, memory.unknowns)]
            in_turns = dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*ranked))))
            self._chosen, self._chosen_at = list(islice(in_turns, MOST_LESSONS)), memory.revision
        return self._chosen

    def _ranked(self, members: list[Sample], frames: dict[int, Key]) -> list[Key]:
        """Corrections, the newest, and a fixed draw from the rest, which seldom changes as more come."""

        def draw(sample: Sample) -> tuple[bool, int]:
            return not sample.keep, crc32(sample.id.to_bytes(8))

        boxed = [sample for sample in members if sample.boxed_in]
        ordered = [*boxed[: -NEWEST_FRAMES - 1 : -1], *sorted(boxed, key=draw)]
        keys = dict.fromkeys(frames[sample.boxed_in] for sample in ordered if sample.boxed_in)
        masked = sorted((sample for sample in members if sample.id in self._masks), key=draw)
        return [*islice(keys, FRAMES_A_CLASS), *((sample.id,) for sample in masked[:MASKS_A_CLASS])]

    def _is_held(self, key: Key) -> bool:
        return all(sample_id in self._memory.held for sample_id in key)

    def _classes(self, key: Key) -> set[int]:
        return {self._memory.held[sample_id].class_id for sample_id in key}
