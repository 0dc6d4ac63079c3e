"""The admit stage: a sample is placed and embedded at once, and its mask and views follow in slices."""

import numpy as np

from onlearn.trainer.errors import UnusableSample
from onlearn.trainer.memory.memory import Memory
from onlearn.trainer.network.device import upload
from onlearn.trainer.pipeline.crash_tracker import CrashTracker
from onlearn.trainer.pipeline.current_model import CurrentModel
from onlearn.trainer.pipeline.modes import caches_arrivals
from onlearn.trainer.samples import Embedded, Sample
from onlearn.trainer.views.feature_cache import FeatureCache, as_cached

MOST_LOOKED_AHEAD = 2000
VIEWED_AT_ONCE = {"cpu": 3, "cuda": 32}


class AdmitStage:
    def __init__(
        self, memory: Memory, cache: FeatureCache, current: CurrentModel, crashes: CrashTracker, trained: int
    ) -> None:
        self._memory, self._cache, self._current, self._crashes = memory, cache, current, crashes
        self._store, self._settings, self._backbone = memory.store, memory.settings, cache.backbone
        self.last_urgent = 0
        """The memory's revision when the newest class last got one of its first samples."""
        self._has_more_first_samples = False
        self._unmasked: dict[int, int] = {}  # for each class, the first sample that awaits its mask
        self._unviewed: list[int] = []
        self._await_masks([s for s in memory.reservoir if s.id > trained])  # a stop may have cut in

    @property
    def has_work(self) -> bool:
        return bool(self._unmasked or self._unviewed or self._store.waiting(1))

    @property
    def is_mid_class(self) -> bool:
        """Whether more of the newest class's first samples wait, which a snapshot would only hold up."""
        return self._has_more_first_samples and self.last_urgent == self._memory.revision

    def finished_through(self) -> int:
        """Every sample up to this id is placed, and has whatever views it gets."""
        unfinished = [*self._unmasked.values(), *self._unviewed]
        return min([self._store.admitted_through(), *(first - 1 for first in unfinished)])

    def advance(self) -> list[Sample] | None:
        """Do one slice, if there is any to do, and return the samples whose embeddings it changed."""
        waiting, batch = self._store.waiting(MOST_LOOKED_AHEAD), self._settings.stream_batch
        owes_views, self._has_more_first_samples = bool(self._unmasked or self._unviewed), False
        # A person is waiting for these. Corrections let views go first, since only recent frames get masks.
        first = self._first_samples(waiting)
        if urgent := (first or [sample for sample in waiting if sample.keep and not owes_views])[:batch]:
            arrivals = urgent if owes_views or len(waiting) > batch else waiting
            changed = self._place(sorted(arrivals, key=lambda sample: sample.id))
            if first and first[0].class_id == max(self._memory.reservoir.by_class, default=0):
                self.last_urgent = self._memory.revision
                upcoming = self._first_samples(self._store.waiting(MOST_LOOKED_AHEAD))
                self._has_more_first_samples = bool(upcoming) and upcoming[0].class_id == first[0].class_id
            return changed
        if self._unviewed:
            return self._make_views()
        if self._unmasked:
            self._find_masks()
            return []
        return self._place(waiting[:batch]) if waiting else None

    def _first_samples(self, waiting: list[Sample]) -> list[Sample]:
        """They go ahead of the backlog only where that gets their class served sooner."""
        return self._memory.first_samples(waiting) if self._current.version.classifier.follows_memory else []

    def _place(self, arrivals: list[Sample]) -> list[Sample]:
        arrivals = self._crashes.narrowed("place", arrivals)
        with self._crashes.watching("place", [sample.id for sample in arrivals]):
            return self._place_all(arrivals)

    def _place_all(self, arrivals: list[Sample]) -> list[Sample]:
        # All that needs the device comes first, so that running out of its memory changes nothing.
        version = self._current.version
        images = self._store.images(arrivals, self._settings.image_size)
        features = self._backbone.features(upload(images, self._backbone.device))
        signatures = self._backbone.signatures(images, features)
        # Otherwise only probes are embedded, when they are first scored.
        vectors = (
            dict(zip(arrivals, version.vectors(features), strict=True))
            if version.classifier.follows_memory
            else {}
        )
        for sample, signature in zip(arrivals, signatures, strict=True):
            # One NaN in the readout's running sums would stay there.
            if not (np.isfinite(signature).all() and np.isfinite(vectors.get(sample, 0)).all()):
                raise UnusableSample(sample.id, "has an embedding that is not finite")
        if caches_arrivals(self._settings):
            self._cache.take_in(arrivals, as_cached(features))

        admission = self._memory.admit(arrivals, signatures)
        embeddings = {s.id: Embedded(vectors[s][None].copy()) for s in admission.held if s in vectors}
        for key, embedded in embeddings.items():
            version.put(self._memory.held[key], embedded)
        with self._store.transaction():
            self._memory.save(admission)
            version.save(embeddings)
        self._await_masks(admission.held)
        return list(filter(version.needs, admission.held))

    def _await_masks(self, samples: list[Sample]) -> None:
        for sample in samples if self._settings.has_object_views else ():
            if sample.use == "train" and sample.id not in self._cache.views.masks:
                self._unmasked.setdefault(sample.class_id, sample.id)

    def _find_masks(self) -> None:
        """Class after class, from the newest, until one proves to have a scene that repeats."""
        while self._unmasked and not self._unviewed:
            class_id = max(self._unmasked)
            # A shot's masks are found together, so no frame can be blamed. They do without masks.
            if not self._crashes.is_suspect("trace", first := self._unmasked[class_id]):
                with self._crashes.watching("trace", [first]):
                    masked = self._cache.views.find_masks(class_id, self._cache.originals)
                self._unviewed = [sample.id for sample in masked]
            del self._unmasked[class_id]

    def _make_views(self) -> list[Sample]:
        version = self._current.version
        due = self._crashes.narrowed_ids("view", self._unviewed[: VIEWED_AT_ONCE[self._backbone.device.type]])
        masked = self._memory.still_held(due)
        with self._crashes.watching("view", [sample.id for sample in masked]):
            changed = list(filter(version.needs, dict.fromkeys(self._cache.make_views(masked))))
            embeddings = version.embed(changed)
        del self._unviewed[: len(due)]
        with self._store.transaction():
            self._cache.views.masks.save(masked)
            version.save(embeddings)
            if changed:
                self._memory.revise()
        return changed
