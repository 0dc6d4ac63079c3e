"""The trunk's outputs for samples and their views, kept within a budget."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from onlearn.trainer.network.backbone import Backbone
from onlearn.trainer.network.device import upload
from onlearn.trainer.samples import Sample
from onlearn.trainer.storage.store import Store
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


class FeatureCache:
    """Holds bfloat16, on the learner's device. What is missing is made again, with new views."""

    def __init__(self, store: Store, backbone: Backbone, views: ObjectViews) -> None:
        self.store, self.backbone, self.views = store, backbone, views
        self.budget = backbone.settings.cache_mb * 1_000_000
        self.size = 0
        self.trained = 0
        """Entries after this sample have yet to be trained on, so they are the last to go."""
        self._by_class: dict[int, dict[int, Entry]] = {}  # the oldest entry first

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
        self._trim()
        return entries

    @property
    def is_full(self) -> bool:
        return self.size > 0.9 * self.budget

    def take_in(self, arrivals: Sequence[Sample], originals: Sequence[Tensor]) -> None:
        for sample, original in zip(arrivals, originals, strict=True):
            self._put(sample, Entry(original))
        self._trim()

    def originals(self, samples: list[Sample]) -> Tensor:
        return torch.stack([entry.original for entry in self.get(samples)])

    def make_views(self, masked: list[Sample]) -> list[Sample]:
        """For samples that have just got outlines. Return all the samples whose views are new."""
        self._give_views([sample for sample in masked if sample in self])
        visits = self.views.into_these_scenes(
            masked, lambda s: len(self._entry(s).views) if s in self else None
        )
        self._add_views(visits)
        self._trim()
        return masked + [visitor for visitor, _ in visits]

    def shrink(self) -> None:
        """Give up half of what is held, for good."""
        self.budget = min(self.budget, self.size) // 2
        self._trim()

    def discard(self, samples: Iterable[Sample]) -> None:
        for sample in samples:
            if sample in self:
                self._drop(sample.class_id, sample.id)

    def discard_ids(self, ids: set[int]) -> None:
        for class_id, entries in list(self._by_class.items()):
            for key in ids & entries.keys():
                self._drop(class_id, key)

    def _give_views(self, samples: Sequence[Sample]) -> None:
        self._add_views(self.views.in_other_scenes(samples))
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
        self.discard([sample])
        self._by_class.setdefault(sample.class_id, {})[sample.id] = entry
        self.size += entry.size

    def _trim(self) -> None:
        """The oldest entry of the fullest class goes, which keeps the cache balanced."""
        while self.size > self.budget:
            fullest_first = sorted(self._by_class, key=lambda class_id: -len(self._by_class[class_id]))
            trained = ((c, key) for c in fullest_first for key in self._by_class[c] if key <= self.trained)
            oldest_of_fullest = fullest_first[0], next(iter(self._by_class[fullest_first[0]]))
            self._drop(*next(trained, oldest_of_fullest))

    def _drop(self, class_id: int, sample_id: int) -> None:
        self.size -= self._by_class[class_id].pop(sample_id).size
        if not self._by_class[class_id]:
            del self._by_class[class_id]
