"""A frozen network together with the embeddings that it made, so that no readout mixes two networks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from onlearn.trainer.cache import FeatureCache
from onlearn.trainer.embedder import Embedder
from onlearn.trainer.optimised import prefixed, under
from onlearn.trainer.readout import Readout
from onlearn.trainer.samples import Embedded, Sample
from onlearn.trainer.store import VECTOR_TYPE

UNTRAINED = 0
HEAD_PARTS = ("class_ids", "weight", "bias")


@dataclass(eq=False)
class Edition:
    embedder: Embedder
    id: int = UNTRAINED
    """The last sample that its tail was trained on, which also names it."""
    head: Readout | None = None
    """The training head as it was, with `--readout trained`."""
    embeddings: dict[int, Embedded] = field(default_factory=dict)

    def embed(self, samples: Sequence[Sample], cache: FeatureCache) -> dict[int, Embedded]:
        if not samples:
            return {}
        entries = cache.get(samples)
        features = [row for entry in entries for row in (*entry.rows, entry.empty) if row is not None]
        vectors = iter(cache.backbone.embed(self.embedder, torch.stack(features)).astype(VECTOR_TYPE))
        made = {}
        for sample, entry in zip(samples, entries, strict=True):
            rows = np.stack([next(vectors) for _ in entry.rows])
            made[sample.id] = Embedded(rows, None if entry.empty is None else next(vectors).copy())
        self.embeddings |= made
        return made

    def forget(self, samples: Iterable[Sample]) -> None:
        for sample in samples:
            self.embeddings.pop(sample.id, None)

    def tensors(self) -> dict[str, Tensor]:
        head = {name: torch.tensor(getattr(self.head, name)) for name in HEAD_PARTS} if self.head else {}
        return prefixed("tail", self.embedder.tail.state_dict()) | prefixed("head", head)

    def restore(self, saved: dict[str, Tensor]) -> None:
        self.embedder.tail.load_state_dict(under("tail", saved))
        if head := under("head", saved):
            self.head = Readout.plain(*(head[name].numpy() for name in HEAD_PARTS))
