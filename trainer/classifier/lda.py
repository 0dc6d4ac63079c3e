"""Solving the readout in closed form from the memory's embeddings. docs/methods.md derives each term."""

import numpy as np
import torch
from torch import Tensor

from onlearn.trainer.classifier.readout import Readout
from onlearn.trainer.classifier.statistics import Statistics

SHRINKAGE = 0.3
MOST_DOUBT = 0.3
LEAST_VARIANCE = 1e-6  # one image a class has none
LEAST_TYPICAL = 0.05
LONE_PROGRESS = 0.4
SAMPLES_FOR_PERCENTILE = 2000


def solve(statistics: Statistics, alignment: float = 0.0, reject: float = 0.0) -> Readout:
    """Linear discriminant analysis on originals and views alike."""
    statistics.settle()
    class_ids = np.array(sorted(statistics.classes))
    totals = [statistics.classes[class_id] for class_id in class_ids.tolist()]
    means = torch.from_numpy(np.stack([total.sum / total.rows for total in totals], dtype=np.float32))

    # Centring shifts all logits alike. Without it they can be so large that float32 loses their differences.
    centre = means.mean(0)
    factor = torch.linalg.cholesky_ex(_covariance(statistics, alignment)).L  # a NaN is left for the guard
    whitened = torch.linalg.solve_triangular(factor, (means - centre).T, upper=False)
    weight = torch.linalg.solve_triangular(factor.T, whitened, upper=True).T.contiguous()
    heights = whitened.square().sum(0) / 2
    bias = -heights - weight @ centre

    trained_means = means[:, : statistics.trained_width].contiguous().numpy()
    origins = np.zeros((1 + bool(statistics.empty_count), statistics.trained_width), np.float32)
    origins[1:] = statistics.empty_sum / max(statistics.empty_count, 1)
    limits = _limits(statistics, class_ids, trained_means, origins, reject).astype(np.float32)
    return Readout(
        class_ids,
        weight.numpy(),
        bias.numpy(),
        means.numpy(),
        centre.numpy(),
        heights.numpy(),
        origins,
        limits,
    )


def _covariance(statistics: Statistics, alignment: float) -> Tensor:
    rows, samples = sum(total.rows for total in statistics.classes.values()), len(statistics.members)
    spread = max(float(statistics.within.trace()) / rows, 0)
    covariance = statistics.within.float().mul_((1 - SHRINKAGE) / rows)
    covariance.diagonal().add_(SHRINKAGE * max(spread / len(covariance), LEAST_VARIANCE))
    if rows > samples:
        # IFO's alignment: directions in which a view leaves its original count for little.
        covariance.add_(statistics.moved.float(), alpha=alignment / (rows - samples))
    if width := len(statistics.drift):
        # Trained samples look tighter than new ones will. Doubt what training moved, unless views back it.
        drift = statistics.drift.float() / samples
        covariance[:width, :width] += min(MOST_DOUBT, spread / max(float(drift.trace()), 1e-9)) * drift
    return covariance


def _limits(
    statistics: Statistics, class_ids: np.ndarray, means: np.ndarray, origins: np.ndarray, reject: float
) -> np.ndarray:
    """To be known, an embedding must get `reject` times as far from an origin toward its class's mean
    as the least typical of the memory's own samples do.
    """
    if not reject:
        return np.full((len(means), len(origins)), -np.inf)
    members = list(statistics.members.values())
    members = members[:: -(-len(members) // SAMPLES_FOR_PERCENTILE)]
    sampled = np.concatenate([m.embedded.rows[:, : means.shape[1]] for m in members], dtype=np.float32)
    labels = np.searchsorted(class_ids, [m.class_id for m in members for _ in m.embedded.rows])
    counts, squares = np.array(
        [(t.rows, t.squares) for t in map(statistics.classes.__getitem__, class_ids)]
    ).T
    peers = (counts - 1).clip(min=1)

    def dot(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.einsum("...i,...i", one, other)

    limits = []
    for origin in origins:
        rows, directions = sampled - origin, means - origin
        # Each row is left out of its own mean. `usual` is the mean of `reach` over a whole class.
        reach = (counts[labels] * dot(rows, directions[labels]) - dot(rows, rows)) / peers[labels]
        mean_squares = squares / counts - dot(2 * means - origin, origin)
        usual = ((counts * dot(directions, directions) - mean_squares) / peers).clip(min=1e-6)
        shares = (reach / usual[labels])[counts[labels] > 1]
        least = np.quantile(shares, LEAST_TYPICAL) if len(shares) else 0
        typical = np.where(counts > 1, least * usual, LONE_PROGRESS * dot(directions, directions))
        limits.append(reject * typical + dot(directions, origin))
    return np.stack(limits, axis=1)
