"""The figures of a run. `matrix[i][j]` is the accuracy on task j after task i."""

from collections.abc import Sequence

import numpy as np


def final_accuracy(matrix: Sequence[Sequence[float]]) -> float:
    """ACC."""
    return float(np.mean(matrix[-1]))


def forgetting(matrix: Sequence[Sequence[float]]) -> float | None:
    """FM: over all tasks but the last, the best earlier accuracy minus the final one."""
    if len(matrix) < 2:
        return None
    earlier = np.array(matrix)[:, :-1]
    return float(np.mean(earlier[:-1].max(0) - earlier[-1]))


def learning_accuracy(matrix: Sequence[Sequence[float]]) -> float:
    """LA: that of each task just after it."""
    return float(np.mean(np.diag(matrix)))


def area_under_curve(curve: Sequence[Sequence[float]]) -> float | None:
    """A_AUC, of `(samples, accuracy)` points. Each counts for the samples since the one before."""
    if not curve:
        return None
    samples, accuracies = np.array(curve).T
    return float(np.average(accuracies, weights=np.diff(samples, prepend=0)))
