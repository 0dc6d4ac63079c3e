"""The check that onnxruntime gives torch's answers."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onlearn.export.snapshot import Snapshot
from onlearn.trainer.classifier.readout import Readout
from onlearn.trainer.errors import ExportFailed, OnlearnError
from onlearn.trainer.network.graphs import int8

EMBEDDING_TOLERANCE = 1e-3  # of its length
SAME_ROUNDING_TOLERANCE = 0.05  # a last bit can tip an int8 value, and that grows through the layers
PROBABILITY_TOLERANCE = 0.01


@dataclass(frozen=True)
class Reference:
    """Real images, and what one network makes of them."""

    images: np.ndarray
    exact: np.ndarray
    """torch's embeddings, in float32."""
    rounded: np.ndarray | None = None
    """For an int8 snapshot the learner's own, which tell a wrong weight from a rounded one."""

    def check(self, path: Path, readout: Readout) -> None:
        try:
            outputs = Snapshot(path).run(list(self.images))
        except OnlearnError as failure:
            raise ExportFailed(str(failure)) from failure
        for whose, expected, tolerance in (
            ("torch's", self.exact, EMBEDDING_TOLERANCE if self.rounded is None else int8.TOLERANCE),
            ("the learner's", self.rounded, SAME_ROUNDING_TOLERANCE),
        ):
            # Written so that a NaN fails.
            if (
                expected is not None
                and not (error := int8.distance(outputs.embedding, expected)) <= tolerance
            ):
                raise ExportFailed(f"onnxruntime's embedding is {error:.2g} away from {whose}")
        gap = np.abs(outputs.probabilities - readout.probabilities(outputs.embedding)).max()
        if not gap <= PROBABILITY_TOLERANCE:
            raise ExportFailed(f"onnxruntime's probabilities are {gap:.2g} away from the readout's")
        margins = readout.margins(outputs.embedding)
        if (outputs.known != (margins >= 0))[np.abs(margins) > EMBEDDING_TOLERANCE].any():
            raise ExportFailed("onnxruntime and the readout disagree on what is known")
