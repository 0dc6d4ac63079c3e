"""Embedding the memory with a frozen copy of the working tail, a slice at a time."""

from collections.abc import Mapping
from itertools import chain, islice, zip_longest

from onlearn.trainer.memory.memory import Memory
from onlearn.trainer.pipeline.crash_tracker import CrashTracker
from onlearn.trainer.pipeline.network_version import NetworkVersion
from onlearn.trainer.samples import Sample
from onlearn.trainer.views.feature_cache import FeatureCache

SLICE = 32
UNCACHED_IN_A_SLICE = 4  # each costs the trunk, for its views too


class Consolidation:
    def __init__(self, version: NetworkVersion, crashes: CrashTracker) -> None:
        self.version, self.cache, self.crashes = version, version.cache, crashes
        samples = [
            *version.memory.probes,
            *([] if version.head else balanced_part(version.memory, self.cache)),
        ]
        # Cached samples are taken first, before making the others can push them out.
        self._pending = sorted(samples, key=lambda sample: sample in self.cache)

    def take_in(self, changed: list[Sample], evicted: list[Sample]) -> None:
        """Catch up with what is admitted meanwhile."""
        self.version.forget(evicted)
        self._pending += changed

    def follow_correction(self, ids: list[int], held: Mapping[int, Sample]) -> None:
        self.version.follow_correction(ids, held)
        self._pending = [held[sample.id] for sample in self._pending if sample.id in held]

    def advance(self) -> bool:
        """Embed one slice. Return whether that was the last."""
        due = self._pending[-SLICE:]
        uncached = [index for index, sample in enumerate(due) if sample not in self.cache]
        if len(uncached) > UNCACHED_IN_A_SLICE and self.cache.backbone.device.type == "cpu":
            due = due[uncached[-UNCACHED_IN_A_SLICE] :]
        due = self.crashes.narrowed("embed", due[::-1])[::-1]
        held = [sample for sample in due if sample.released is None]
        with self.crashes.watching("embed", [sample.id for sample in held]):
            self.version.embed(held)
        del self._pending[len(self._pending) - len(due) :]
        return not self._pending


def balanced_part(memory: Memory, cache: FeatureCache) -> list[Sample]:
    """Classes take turns until it is full. Each gives its corrections, then its cached, then its newest."""
    ranked = [
        sorted(members, key=lambda sample: (sample.keep, sample in cache, sample.id), reverse=True)
        for members in memory.reservoir.by_class.values()
    ]
    in_turns = filter(None, chain.from_iterable(zip_longest(*ranked)))
    return list(islice(in_turns, max(memory.settings.readout_samples, len(ranked))))
