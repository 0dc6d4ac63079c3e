"""The default batches: class-balanced replay from the cache, which turns over through the whole memory."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from onlearn.trainer.batch import Batch
from onlearn.trainer.cache import FeatureCache
from onlearn.trainer.samples import NO_DOMAIN, Sample

LEAST_CACHED_PER_CLASS = 8  # below this, as after a restart, replay pays for the trunk rather than overfit
TURNOVER_PER_STEP = 2


class CachedFeed:
    def __init__(self, cache: FeatureCache) -> None:
        self.cache, self.settings = cache, cache.backbone.settings

    def batch(self, stream: Sequence[Sample], memory: Sequence[Sample], rng: np.random.Generator) -> Batch:
        uncached = [sample for sample in memory if sample not in self.cache]
        self.cache.get([uncached[index] for index in rng.permutation(len(uncached))[:TURNOVER_PER_STEP]])
        samples = [*stream, *self._replay(memory, rng)]
        features = [entry.rows for entry in self.cache.get(samples)]
        rows = [
            (sample, slot) for sample, own in zip(samples, features, strict=True) for slot in range(len(own))
        ]
        stream_rows = sum(map(len, features[: len(stream)]))
        return Batch.of(torch.stack([row for own in features for row in own]), rows, stream_rows)

    def _replay(self, memory: Sequence[Sample], rng: np.random.Generator) -> list[Sample]:
        unused = defaultdict(list)
        for sample in memory:
            unused[sample.class_id].append(sample)
        drawn: list[Sample] = []
        while unused and len(drawn) < self.settings.replay_batch:
            class_id = list(unused)[rng.integers(len(unused))]
            members = unused[class_id]
            drawn.append(first := self._take(members, members, rng))
            # A critic learns nothing from a class that shows one domain, so draw a second beside the first.
            if self.settings.has_critics and first.domain_id != NO_DOMAIN:
                elsewhere = [
                    other for other in members if other.domain_id not in (first.domain_id, NO_DOMAIN)
                ]
                drawn += [self._take(elsewhere, members, rng)] if elsewhere else []
            if not members:
                del unused[class_id]
        return drawn[: self.settings.replay_batch]

    def _take(self, choices: list[Sample], members: list[Sample], rng: np.random.Generator) -> Sample:
        cached = [sample for sample in choices if sample in self.cache]
        pool = cached if len(cached) >= LEAST_CACHED_PER_CLASS else choices
        sample = pool[rng.integers(len(pool))]
        members.remove(sample)
        return sample
