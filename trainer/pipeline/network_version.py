"""A frozen network together with the embeddings that it made, so that no readout mixes two networks."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from onlearn.trainer.classifier.readout import Readout
from onlearn.trainer.classifier.statistics import Member, Statistics
from onlearn.trainer.memory.memory import Memory
from onlearn.trainer.network.embedder import Embedder
from onlearn.trainer.samples import Embedded, Sample
from onlearn.trainer.storage.store import VECTOR_TYPE
from onlearn.trainer.training.optimizer import prefixed, under
from onlearn.trainer.views.feature_cache import FeatureCache

UNTRAINED = 0
HEAD_PARTS = ("class_ids", "weight", "bias")


class NetworkVersion:
    def __init__(self, embedder: Embedder, memory: Memory, cache: FeatureCache, id: int = UNTRAINED) -> None:
        self.embedder, self.memory, self.cache = embedder, memory, cache
        self.id = id
        """The last sample that its tail was trained on, which also names it."""
        self.head: Readout | None = None
        """The training head as it was, with `--readout trained`."""
        self.embeddings: dict[int, Embedded] = {}
        self.statistics = Statistics(cache.backbone.width)

    def embed(self, samples: Sequence[Sample]) -> dict[int, Embedded]:
        made = {}
        entries = dict(zip(samples, self.cache.get(samples), strict=True))
        # Views are made anew, but an original stays what it was.
        known = {s: [self.embeddings[s.id].rows[0]] if s.id in self.embeddings else [] for s in entries}
        wanted = [row for s, e in entries.items() for row in (*e.rows[len(known[s]) :], e.empty)]
        features = [row for row in wanted if row is not None]
        vectors = iter(self.vectors(torch.stack(features)) if features else ())
        for sample, entry in entries.items():
            rows = np.stack([*known[sample], *islice(vectors, len(entry.rows) - len(known[sample]))])
            made[sample.id] = Embedded(rows, None if entry.empty is None else next(vectors).copy())
            self.put(sample, made[sample.id])
        return made

    def vectors(self, features: Tensor) -> np.ndarray:
        return self.cache.backbone.embed(self.embedder, features).astype(VECTOR_TYPE)

    def put(self, sample: Sample, embedded: Embedded) -> None:
        self.embeddings[sample.id] = embedded
        if sample.use == "train":
            has_drifted = self.memory.settings.is_pretrained and self.id != UNTRAINED
            untrained = self.memory.signatures[sample.id] if has_drifted else None
            self.statistics.put(sample.id, Member(sample.class_id, embedded, untrained))

    def forget(self, samples: Iterable[Sample]) -> None:
        for sample in samples:
            self.embeddings.pop(sample.id, None)
            self.statistics.remove(sample.id)

    def follow_correction(self, ids: Iterable[int], held: Mapping[int, Sample]) -> None:
        """A relabelled sample keeps its embeddings, and they move to its new class."""
        for key in ids:
            self.statistics.remove(key)
            if (embedded := self.embeddings.pop(key, None)) and key in held:
                self.put(held[key], embedded)

    def tensors(self) -> dict[str, Tensor]:
        head = {name: torch.tensor(getattr(self.head, name)) for name in HEAD_PARTS} if self.head else {}
        return prefixed("tail", self.embedder.tail.state_dict()) | prefixed("head", head)

    def restore(self, saved: dict[str, Tensor]) -> None:
        self.embedder.tail.load_state_dict(under("tail", saved))
        if head := under("head", saved):
            self.head = Readout.plain(*(head[name].numpy() for name in HEAD_PARTS))
