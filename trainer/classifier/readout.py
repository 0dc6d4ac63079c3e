"""The classifier that is served: which class, how sure, and whether the image is known at all."""

from dataclasses import dataclass
from typing import Self

import numpy as np

SHARPNESS = 8.5
LEAST_PROGRESS = 0.25


@dataclass(frozen=True)
class Readout:
    """export/readout_graph.py holds the same arithmetic in ONNX, and the parity check ties the two."""

    class_ids: np.ndarray
    weight: np.ndarray
    """`[classes, width]`"""
    bias: np.ndarray
    means: np.ndarray
    """`[classes, width]`"""
    centre: np.ndarray
    """`[width]`: the mean of the means."""
    heights: np.ndarray
    """`[classes]`: by how much each class's logit is higher at its mean than at the centre, halved."""
    origins: np.ndarray
    """`[origins, trained width]`: embeddings that stand for nothing."""
    limits: np.ndarray
    """`[classes, origins]`: the least `embedding @ (mean - origin)` that is known."""

    @classmethod
    def plain(cls, class_ids: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> Self:
        """A softmax to which every image is known."""
        count, width = weight.shape
        shapes = (count, width), (width,), (count,), (1, 1), (count, 1)
        return cls(class_ids, weight, bias, *(np.zeros(shape, np.float32) for shape in shapes))

    def logits(self, embeddings: np.ndarray) -> np.ndarray:
        return embeddings @ self.weight.T + self.bias

    def gaps(self, rows: np.ndarray) -> np.ndarray:
        """`[rows, classes]`: by how much each of these classes' logit leads every other, at its own mean.

        It is computed when asked for, since a table of it would grow with the square of the classes.
        """
        products = (self.means[rows] - self.centre) @ self.weight.T
        return np.maximum(self.heights[rows, None] + self.heights - products, 0)

    def probabilities(self, embeddings: np.ndarray) -> np.ndarray:
        """Each lead counts as a share of the lead at the winner's mean. The winner stays the winner.

        The tail has seen the memory, so no temperature fitted on the memory holds for new images.
        """
        logits = self.logits(embeddings)
        leads, full = logits.max(1, keepdims=True) - logits, self.gaps(logits.argmax(1))
        progress = np.maximum(
            leads.sum(1, keepdims=True) / (full.sum(1, keepdims=True) + 1e-6), LEAST_PROGRESS
        )
        odds = np.exp(-leads / np.maximum(full * np.sqrt(progress) / SHARPNESS, 1))
        return odds / odds.sum(1, keepdims=True)

    def margins(self, embeddings: np.ndarray) -> np.ndarray:
        """An image is known where this is not negative."""
        best, trained = self.logits(embeddings).argmax(1), embeddings[:, : self.origins.shape[1]]
        reach = (trained * self.means[best, : trained.shape[1]]).sum(
            1, keepdims=True
        ) - trained @ self.origins.T
        return (reach - self.limits[best]).min(1)
