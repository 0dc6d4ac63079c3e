"""The trunk's outputs for samples and their views, kept within a budget."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from onlearn.trainer.memory.memory import Memory
from onlearn.trainer.network.backbone import Backbone
from onlearn.trainer.network.device import upload
from onlearn.trainer.samples import Sample
from onlearn.trainer.views.object_views import VIEWS, ObjectViews, Pair


@dataclass
class Entry:
    original: Tensor
    views: list[Tensor] = field(default_factory=list)
    empty: Tensor | None = None
    """Its scene with the object erased, which is never trained on."""

    @property
    def rows(self) -> list[Tensor]:
        return [self.original, *self.views]

    @property
    def size(self) -> int:
        return self.original.nbytes * (len(self.rows) + (self.empty is not None))


def as_cached(features: Tensor) -> list[Tensor]:
    # Copies, since a slice would keep its whole batch alive.
    return [row.to(torch.bfloat16, copy=True) for row in features]


@dataclass
class CacheRoom:
    """The bytes that all questions' caches may take together. The largest gives way."""

    budget: int
    caches: list["FeatureCache"] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(cache.size for cache in self.caches)

    def trim(self) -> None:
        while self.size > self.budget:
            max(self.caches, key=lambda cache: cache.size).drop_one()

    def shrink(self) -> None:
        """Give up half of what is held, for good."""
        self.budget = min(self.budget, self.size) // 2
        self.trim()


class FeatureCache:
    """Holds bfloat16, on the learner's device. What is missing is made again, with new views."""

    def __init__(self, memory: Memory, backbone: Backbone, room: CacheRoom) -> None:
        self._memory, self.store, self.backbone = memory, memory.store, backbone
        self.views = ObjectViews(memory, backbone)
        self.room, self.size = room, 0
        room.caches.append(self)
        self._class_of: dict[int, int] = {}
        self._by_class: dict[int, dict[int, Entry]] = {}  # the oldest entry first
        memory.watch(self)

    def __contains__(self, sample: Sample) -> bool:
        return sample.id in self._by_class.get(sample.class_id, ())

    def get(self, samples: Sequence[Sample]) -> list[Entry]:
        if missing := [sample for sample in dict.fromkeys(samples) if sample not in self]:
            images = upload(
                self.store.images(missing, self.backbone.settings.image_size), self.backbone.device
            )
            for sample, original in zip(missing, self._rows(images), strict=True):
                self._put(sample, Entry(original))
            self._give_views(missing)
        entries = [self._entry(sample) for sample in samples]
        self.room.trim()
        return entries

    @property
    def is_full(self) -> bool:
        return self.room.size > 0.9 * self.room.budget

    def take_in(self, arrivals: Sequence[Sample], originals: Sequence[Tensor]) -> None:
        for sample, original in zip(arrivals, originals, strict=True):
            self._put(sample, Entry(original))
        self.room.trim()

    def originals(self, samples: list[Sample]) -> Tensor:
        return torch.stack([entry.original for entry in self.get(samples)])

    def make_views(self, samples: list[Sample]) -> list[Sample]:
        """For new boxes, and samples that have just got masks. Return all the samples whose views are new."""
        self._give_views([sample for sample in samples if sample in self])
        visits = self.views.into_these_scenes(
            [sample for sample in samples if not sample.boxed_in],
            lambda s: len(self._entry(s).views) if s in self else None,
        )
        self._add_views(visits)
        self.room.trim()
        return samples + [visitor for visitor, _ in visits]

    def follow(self, ids: Sequence[int]) -> None:
        """A sample that changed class goes too, since its views were chosen for the old one."""
        for key in ids:
            sample = self._memory.replayable(key)
            if key in self._class_of and not (sample and sample in self):
                self._drop(key)

    def _give_views(self, samples: Sequence[Sample]) -> None:
        self._add_views(self.views.in_other_scenes(samples))
        for sample in samples:
            if (crops := self.views.of_box(sample)) is not None:
                self._put(sample, replace(self._entry(sample), views=self._rows(crops)))
        if shown_empty := [sample for sample in samples if self.views.shows_empty(sample)]:
            for sample, empty in zip(
                shown_empty, self._rows(self.views.render_empty(shown_empty)), strict=True
            ):
                self._put(sample, replace(self._entry(sample), empty=empty))

    def _add_views(self, pairs: Sequence[Pair]) -> None:
        """A sample that has all its views gives up the oldest."""
        if pairs:
            for (sample, _), view in zip(pairs, self._rows(self.views.render(pairs)), strict=True):
                entry = self._entry(sample)
                self._put(sample, replace(entry, views=[*entry.views, view][-VIEWS:]))

    def _rows(self, images: Tensor) -> list[Tensor]:
        return as_cached(self.backbone.features(images))

    def _entry(self, sample: Sample) -> Entry:
        return self._by_class[sample.class_id][sample.id]

    def _put(self, sample: Sample, entry: Entry) -> None:
        if sample.id in self._class_of:
            self._drop(sample.id)
        self._by_class.setdefault(sample.class_id, {})[sample.id] = entry
        self._class_of[sample.id] = sample.class_id
        self.size += entry.size

    def drop_one(self) -> None:
        """The oldest entry of the fullest class. Those not yet trained on are the last to go."""
        fullest_first = sorted(self._by_class.values(), key=lambda entries: -len(entries))
        trained = (key for entries in fullest_first for key in entries if key <= self._memory.trained)
        self._drop(next(trained, next(iter(fullest_first[0]))))

    def _drop(self, sample_id: int) -> None:
        class_id = self._class_of.pop(sample_id)
        self.size -= self._by_class[class_id].pop(sample_id).size
        if not self._by_class[class_id]:
            del self._by_class[class_id]
