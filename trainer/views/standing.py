"""The views that a sample is given on arrival, and keeps while it is cached."""

from collections.abc import Sequence

import torch
from torch import Tensor

from onlearn.trainer.device import upload
from onlearn.trainer.memory import Memory
from onlearn.trainer.samples import Sample
from onlearn.trainer.seeds import Purpose, generator
from onlearn.trainer.views.environments import expand


class StandingViews:
    def __init__(self, memory: Memory) -> None:
        self.memory, self.settings = memory, memory.settings

    def make(self, samples: Sequence[Sample], images: Tensor) -> tuple[Tensor, list[Sample]]:
        """Views of these samples, and the sample that each belongs to."""
        rows = [row for row, sample in enumerate(samples) if sample.use == "train"]
        stored = list(self.memory.reservoir)
        if "ifo" not in self.settings.methods or self.settings.views != "object" or not rows:
            return images[:0], []
        rng = generator(
            self.settings.seed, Purpose.VIEWS, samples[0].id, self.memory.reservoir.offers.total()
        )
        donors = [stored[index] for index in rng.integers(len(stored), size=len(rows))]
        scenes = upload(self.memory.store.images(donors, images.shape[1]), images.device).float()
        views = expand(
            images[rows].float(), scenes, torch.zeros_like(scenes[..., 0]), self.settings.expand_scale
        )
        return views, [samples[row] for row in rows]
