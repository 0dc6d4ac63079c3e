"""The trunk's outputs for samples and their views, kept within a budget."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from onlearn.trainer.backbone import Backbone
from onlearn.trainer.device import upload
from onlearn.trainer.samples import Sample
from onlearn.trainer.store import Store
from onlearn.trainer.views.standing import StandingViews


class FeatureCache:
    """An entry is `[1 + views, ...]` in bfloat16, the original first. What is missing is made again."""

    def __init__(self, store: Store, backbone: Backbone, views: StandingViews) -> None:
        self.store, self.backbone, self.views = store, backbone, views
        self.budget = backbone.settings.cache_mb * 1_000_000
        self.size = 0
        self.trained = 0
        """Entries after this sample have yet to be trained on, so they are the last to go."""
        self._by_class: dict[int, dict[int, Tensor]] = {}  # the oldest entry first

    def __contains__(self, sample: Sample) -> bool:
        return sample.id in self._by_class.get(sample.class_id, ())

    def get(self, samples: Sequence[Sample]) -> list[Tensor]:
        entries = {
            sample.id: self._by_class[sample.class_id][sample.id] for sample in samples if sample in self
        }
        if missing := [sample for sample in samples if sample.id not in entries]:
            entries |= self.remake(missing)
        return [entries[sample.id] for sample in samples]

    def remake(self, samples: Sequence[Sample]) -> dict[int, Tensor]:
        """Give these samples fresh views."""
        images = upload(self.store.images(samples, self.backbone.settings.image_size), self.backbone.device)
        if all(sample in self for sample in samples):
            originals = torch.stack([entry[0] for entry in self.get(samples)])
        else:
            originals = self.backbone.features(images)
        return self.add(samples, images, originals)

    def add(self, samples: Sequence[Sample], images: Tensor, originals: Tensor) -> dict[int, Tensor]:
        rows = {sample.id: [original] for sample, original in zip(samples, originals, strict=True)}
        view_images, owners = self.views.make(samples, images)
        if owners:
            for owner, features in zip(owners, self.backbone.features(view_images), strict=True):
                rows[owner.id].append(features)
        entries = {key: torch.stack([row.to(torch.bfloat16) for row in entry]) for key, entry in rows.items()}
        self.discard(samples)
        for sample in {sample.id: sample for sample in samples}.values():
            self._by_class.setdefault(sample.class_id, {})[sample.id] = entries[sample.id]
            self.size += entries[sample.id].nbytes
        while self.size > self.budget:
            self._evict()
        return entries

    def discard(self, samples: Iterable[Sample]) -> None:
        for sample in samples:
            if sample in self:
                self._drop(sample.class_id, sample.id)

    def _evict(self) -> None:
        """The oldest entry of the fullest class goes, which keeps the cache balanced."""
        fullest_first = sorted(self._by_class, key=lambda class_id: -len(self._by_class[class_id]))
        trained = ((c, key) for c in fullest_first for key in self._by_class[c] if key <= self.trained)
        self._drop(*next(trained, None) or (fullest_first[0], next(iter(self._by_class[fullest_first[0]]))))

    def _drop(self, class_id: int, sample_id: int) -> None:
        self.size -= self._by_class[class_id].pop(sample_id).nbytes
        if not self._by_class[class_id]:
            del self._by_class[class_id]
