"""The check that onnxruntime gives torch's answers."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import nn

from onlearn.export.snapshot import Snapshot
from onlearn.trainer.errors import OnlearnError
from onlearn.trainer.readout import Readout

EMBEDDING_TOLERANCE = 1e-3  # of its length
PROBABILITY_TOLERANCE = 0.01


class ParityError(OnlearnError):
    pass


@dataclass(frozen=True)
class Reference:
    """Real images, and what torch makes of them with one network."""

    images: np.ndarray
    embeddings: np.ndarray

    @classmethod
    def of(cls, network: nn.Module, images: np.ndarray) -> Self:
        return cls(images, network(torch.from_numpy(images)).numpy())

    def check(self, path: Path, readout: Readout) -> None:
        try:
            outputs = Snapshot(path).run(list(self.images))
        except OnlearnError as failure:
            raise ParityError(str(failure)) from failure
        error = np.linalg.norm(outputs.embedding - self.embeddings, axis=1)
        # Written so that a NaN fails.
        if not (error <= EMBEDDING_TOLERANCE * np.linalg.norm(self.embeddings, axis=1)).all():
            raise ParityError(f"onnxruntime's embedding is {error.max():.2g} away from torch's")
        gap = np.abs(outputs.probabilities - readout.probabilities(outputs.embedding)).max()
        if not gap <= PROBABILITY_TOLERANCE:
            raise ParityError(f"onnxruntime's probabilities are {gap:.2g} away from the readout's")
        margins = readout.margins(outputs.embedding)
        if (outputs.known != (margins >= 0))[np.abs(margins) > EMBEDDING_TOLERANCE].any():
            raise ParityError("onnxruntime and the readout disagree on what is known")
