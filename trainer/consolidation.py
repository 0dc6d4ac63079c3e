"""Embedding the memory with a frozen copy of the working tail, a slice at a time."""

from itertools import chain, islice, zip_longest

from onlearn.trainer.cache import FeatureCache
from onlearn.trainer.edition import Edition
from onlearn.trainer.memory import Admission, Memory
from onlearn.trainer.samples import Sample

SLICE = 32


class Consolidation:
    def __init__(self, edition: Edition, memory: Memory, cache: FeatureCache) -> None:
        self.edition, self.cache = edition, cache
        samples = [*memory.probes, *([] if edition.head else balanced_part(memory, cache))]
        # Cached samples are taken first, before making the others can push them out.
        self._pending = sorted(samples, key=lambda sample: sample in cache)

    def take_in(self, admission: Admission, changed: list[Sample]) -> None:
        """Catch up with what is admitted meanwhile."""
        self.edition.forget(admission.losers)
        self._pending += changed

    def advance(self) -> bool:
        """Embed one slice. Return whether that was the last."""
        self._pending, due = self._pending[:-SLICE], self._pending[-SLICE:]
        self.edition.embed([sample for sample in due if sample.released is None], self.cache)
        return not self._pending


def balanced_part(memory: Memory, cache: FeatureCache) -> list[Sample]:
    """Classes take turns until it is full. Each gives its corrections, then its cached, then its newest."""
    ranked = [
        sorted(members, key=lambda sample: (sample.keep, sample in cache, sample.id), reverse=True)
        for members in memory.reservoir.by_class.values()
    ]
    in_turns = filter(None, chain.from_iterable(zip_longest(*ranked)))
    return list(islice(in_turns, max(memory.settings.readout_samples, len(ranked))))
