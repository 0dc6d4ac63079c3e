"""A frozen network together with the embeddings that it made, so that no readout mixes two networks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from onlearn.trainer.backbone import Embedder
from onlearn.trainer.cache import FeatureCache
from onlearn.trainer.optimised import prefixed, under
from onlearn.trainer.readout import Readout
from onlearn.trainer.samples import Sample
from onlearn.trainer.store import VECTOR_TYPE

UNTRAINED = 0


@dataclass(eq=False)
class Edition:
    embedder: Embedder
    id: int = UNTRAINED
    """Given when it is published."""
    trained: int = 0
    """The last sample that its tail was trained on."""
    head: Readout | None = None
    """The training head as it was, with `--readout trained`."""
    embeddings: dict[int, np.ndarray] = field(default_factory=dict)

    def embed(self, samples: Sequence[Sample], cache: FeatureCache) -> dict[int, np.ndarray]:
        if not samples:
            return {}
        entries = cache.get(samples)
        rows = cache.backbone.embed(self.embedder, torch.cat(entries)).astype(VECTOR_TYPE)
        parts = np.split(rows, np.cumsum([len(entry) for entry in entries])[:-1])
        made = {sample.id: part.copy() for sample, part in zip(samples, parts, strict=True)}
        self.embeddings |= made
        return made

    def forget(self, samples: Iterable[Sample]) -> None:
        for sample in samples:
            self.embeddings.pop(sample.id, None)

    def tensors(self) -> dict[str, Tensor]:
        head = {name: torch.tensor(value) for name, value in vars(self.head).items()} if self.head else {}
        return prefixed("tail", self.embedder.tail.state_dict()) | prefixed("head", head)

    def restore(self, saved: dict[str, Tensor]) -> None:
        self.embedder.tail.load_state_dict(under("tail", saved))
        if head := under("head", saved):
            self.head = Readout(head["class_ids"].tolist(), head["weight"].numpy(), head["bias"].numpy())
