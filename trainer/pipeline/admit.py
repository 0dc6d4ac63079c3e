"""The admit stage: a sample is placed and embedded at once, and its outline and views follow in slices."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from onlearn.trainer.errors import UnusableSample
from onlearn.trainer.network.device import upload
from onlearn.trainer.pipeline.crash_tracker import CrashTracker
from onlearn.trainer.pipeline.current_model import CurrentModel
from onlearn.trainer.samples import Embedded, Sample
from onlearn.trainer.views.feature_cache import as_cached

MOST_LOOKED_AHEAD = 2000
VIEWED_AT_ONCE = {"cpu": 3, "cuda": 32}


class Changes(NamedTuple):
    embedded: list[Sample]
    evicted: list[Sample]


class AdmitStage:
    def __init__(self, published: CurrentModel, crashes: CrashTracker, trained: int) -> None:
        self.crashes = crashes
        self.published, self.cache, self.backbone = published, published.cache, published.cache.backbone
        self.memory, self.store, self.settings = published.memory, published.store, published.settings
        self.last_urgent = 0
        """The memory's revision when the newest class last got one of its first samples."""
        self.is_mid_class = False
        """Whether more of those are waiting, so that a snapshot now would only hold them up."""
        self._unmasked: dict[int, int] = {}  # for each class, the first sample that awaits its outline
        self._unviewed: list[Sample] = []
        self._await_masks([s for s in self.memory.reservoir if s.id > trained])  # a stop may have cut in

    @property
    def has_work(self) -> bool:
        return bool(self._unmasked or self._unviewed or self.store.waiting(1))

    def finished_through(self) -> int:
        """Every sample up to this id is placed, and has whatever views it gets."""
        unfinished = [*self._unmasked.values(), *(sample.id for sample in self._unviewed)]
        return min([self.store.admitted_through(), *(first - 1 for first in unfinished)])

    def advance(self) -> Changes | None:
        """Do one slice, if there is any to do."""
        waiting, batch = self.store.waiting(MOST_LOOKED_AHEAD), self.settings.stream_batch
        owes_views, self.is_mid_class = bool(self._unmasked or self._unviewed), False
        # A person is waiting for these. Corrections let views go first, since only recent frames are masked.
        first = self.memory.first_samples(waiting)
        if urgent := (first or [sample for sample in waiting if sample.keep and not owes_views])[:batch]:
            arrivals = urgent if owes_views or len(waiting) > batch else waiting
            changes = self._place(sorted(arrivals, key=lambda sample: sample.id))
            if first and first[0].class_id == max(self.memory.reservoir.by_class, default=0):
                self.last_urgent = self.memory.revision
                upcoming = self.memory.first_samples(self.store.waiting(MOST_LOOKED_AHEAD))
                self.is_mid_class = bool(upcoming) and upcoming[0].class_id == first[0].class_id
            return changes
        if self._unviewed:
            return self._make_views()
        if self._unmasked:
            return self._find_masks()
        return self._place(waiting[:batch]) if waiting else None

    def follow_correction(self, held: Mapping[int, Sample]) -> None:
        self._unviewed = [held[sample.id] for sample in self._unviewed if sample.id in held]
        self.is_mid_class = False

    def _place(self, arrivals: list[Sample]) -> Changes:
        arrivals = self.crashes.narrowed("place", arrivals)
        with self.crashes.watching("place", [sample.id for sample in arrivals]):
            return self._place_all(arrivals)

    def _place_all(self, arrivals: list[Sample]) -> Changes:
        # All that needs the device comes first, so that running out of its memory changes nothing.
        version, is_solved = self.published.version, self.settings.readout == "solved"
        images = self.store.images(arrivals, self.settings.image_size)
        features = self.backbone.features(upload(images, self.backbone.device))
        signatures = self.backbone.signatures(images, features)
        # A trained readout needs only probes embedded, and `CurrentModel` sees to any that lack it.
        vectors = dict(zip(arrivals, version.vectors(features), strict=True)) if is_solved else {}
        for sample, signature in zip(arrivals, signatures, strict=True):
            # One NaN in the readout's running sums would stay there.
            if not (np.isfinite(signature).all() and np.isfinite(vectors.get(sample, 0)).all()):
                raise UnusableSample(sample.id, "has an embedding that is not finite")
        if is_solved or self.settings.views != "paper":
            self.cache.take_in(arrivals, as_cached(features))

        admission = self.memory.admit(arrivals, signatures)
        self.cache.views.masks.forget(admission.evicted)
        self.cache.discard(victim for victim in admission.evicted if victim.use != "train")
        version.forget(admission.evicted)
        embeddings = {s.id: Embedded(vectors[s][None].copy()) for s in admission.held if is_solved}
        for sample in admission.held if is_solved else ():
            version.put(sample, embeddings[sample.id])
        with self.store.database.transaction():
            self.memory.save(admission)
            self.store.save_embeddings(version.id, embeddings)
        self._await_masks(admission.held)
        return Changes(self._in_readout_or_score(admission.held), admission.evicted)

    def _await_masks(self, samples: list[Sample]) -> None:
        views = self.cache.views
        for sample in samples if self.settings.has_object_views else ():
            if sample.use == "train" and sample.id not in views.masks:
                self._unmasked.setdefault(sample.class_id, sample.id)

    def _find_masks(self) -> Changes:
        """Class after class, from the newest, until one proves to have a scene that repeats."""
        while self._unmasked and not self._unviewed:
            class_id = max(self._unmasked)
            # Frames are masked together, so none can be blamed. They do without outlines.
            if not self.crashes.is_suspect("trace", first := self._unmasked[class_id]):
                with self.crashes.watching("trace", [first]):
                    self._unviewed = self.cache.views.find_masks(class_id, self.cache.originals)
            del self._unmasked[class_id]
        return Changes([], [])

    def _make_views(self) -> Changes:
        due = self.crashes.narrowed("view", self._unviewed[: VIEWED_AT_ONCE[self.backbone.device.type]])
        masked = [sample for sample in due if sample.released is None]
        with self.crashes.watching("view", [sample.id for sample in masked]):
            changed = self._in_readout_or_score(self.cache.make_views(masked))
            embeddings = self.published.version.embed(changed)
        del self._unviewed[: len(due)]
        self.memory.revision += bool(changed)
        with self.store.database.transaction():
            self.cache.views.masks.save(masked)
            self.store.save_embeddings(self.published.version.id, embeddings)
            self.memory.save_revision()
        return Changes(changed, [])

    def _in_readout_or_score(self, samples: list[Sample]) -> list[Sample]:
        return [s for s in dict.fromkeys(samples) if self.settings.readout == "solved" or s.use == "probe"]
