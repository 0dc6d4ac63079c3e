"""What one gradient step sees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from torch import Tensor

from onlearn.trainer.samples import Sample

ORIGINAL = 0


@dataclass(frozen=True)
class Batch:
    """A row for each view of each sample.

    All but the features stay on the host, so a loss can decide what to compute without waiting for a GPU.
    """

    features: Tensor
    classes: np.ndarray
    domains: np.ndarray
    slots: np.ndarray
    """Which of its sample's views a row is. This is IFO's environment z."""
    from_stream: np.ndarray

    @classmethod
    def of(cls, features: Tensor, rows: Sequence[tuple[Sample, int]], stream_rows: int) -> Self:
        """`rows` gives each row's sample and slot, those from the stream first."""
        return cls(
            features,
            classes=np.array([sample.class_id for sample, _ in rows]),
            domains=np.array([sample.domain_id for sample, _ in rows]),
            slots=np.array([slot for _, slot in rows]),
            from_stream=np.arange(len(rows)) < stream_rows,
        )


class Batches(Protocol):
    def batch(
        self, stream: Sequence[Sample], memory: Mapping[int, list[Sample]], rng: np.random.Generator, /
    ) -> Batch:
        """The stream's samples, joined with replay from `memory`, which lists each class's samples."""
