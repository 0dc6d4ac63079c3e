"""The classifier that is served: linear discriminant analysis, solved from the memory's embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

SHRINKAGE = 0.1
ALIGNMENT_WEIGHT = 3.0
LEAST_VARIANCE = 1e-7  # one image a class has none


@dataclass(frozen=True)
class Readout:
    class_ids: list[int]
    weight: np.ndarray
    """`[classes, width]`"""
    bias: np.ndarray

    def probabilities(self, embeddings: np.ndarray) -> np.ndarray:
        logits = embeddings @ self.weight.T + self.bias
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)


def solve(entries: Sequence[np.ndarray], class_ids: Sequence[int]) -> Readout:
    """Each entry holds one sample's embeddings: its original, then its views."""
    sizes = np.array([len(entry) for entry in entries])
    rows = np.concatenate(entries, dtype=np.float32)
    classes, class_of_row = np.unique(np.repeat(class_ids, sizes), return_inverse=True)
    means = np.stack([rows[class_of_row == index].mean(0) for index in range(len(classes))])

    residuals = rows - means[class_of_row]
    scatter = (residuals.T @ residuals).astype(np.float64) / len(rows)
    variance = max(scatter.diagonal().mean(), LEAST_VARIANCE)
    scatter = (1 - SHRINKAGE) * scatter + SHRINKAGE * variance * np.eye(len(scatter))
    if views := len(rows) - len(entries):
        # IFO's alignment in closed form: directions in which a view leaves its original count for little.
        drift = rows - np.repeat(rows[sizes.cumsum() - sizes], sizes, axis=0)
        scatter += ALIGNMENT_WEIGHT * drift.T @ drift / views

    weight = np.linalg.solve(scatter, means.T).T
    bias = -(weight * means).sum(1) / 2
    return Readout(classes.tolist(), weight.astype(np.float32), bias.astype(np.float32))
