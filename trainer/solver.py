"""Solving the readout in closed form from the memory's embeddings. docs/methods.md derives each term."""

from collections.abc import Sequence

import numpy as np

from onlearn.trainer.readout import Readout
from onlearn.trainer.samples import Embedded

SHRINKAGE = 0.3
MOST_DOUBT = 0.3
LEAST_VARIANCE = 1e-6  # one image a class has none
LEAST_TYPICAL = 0.05
LONE_PROGRESS = 0.4


def solve(
    entries: Sequence[Embedded],
    class_ids: Sequence[int],
    trained_width: int,
    untrained: np.ndarray | None = None,
    alignment: float = 0.0,
    reject: float = 0.0,
) -> Readout:
    """Linear discriminant analysis on originals and views alike.

    The first `trained_width` columns come from the tail, and `untrained` is what they were before training.
    """
    sizes = np.array([len(entry.rows) for entry in entries])
    rows = np.concatenate([entry.rows for entry in entries], dtype=np.float32)
    classes, labels = np.unique(np.repeat(class_ids, sizes), return_inverse=True)
    means = np.stack([rows[labels == index].mean(0) for index in range(len(classes))])
    first_rows = sizes.cumsum() - sizes

    covariance = _mean_outer_product(rows - means[labels])
    spread = float(covariance.trace())
    covariance *= 1 - SHRINKAGE
    covariance[np.diag_indices_from(covariance)] += SHRINKAGE * max(spread / len(covariance), LEAST_VARIANCE)
    if alignment and len(rows) > len(entries):
        # IFO's alignment: directions in which a view leaves its original count for little.
        moved = np.delete(rows, first_rows, axis=0) - rows[np.repeat(first_rows, sizes - 1)]
        covariance += alignment * _mean_outer_product(moved)
    if untrained is not None:
        # Trained samples look tighter than new ones will. Doubt what training moved, unless views back it.
        drift = _mean_outer_product((rows[first_rows, :trained_width] - untrained) * (sizes == 1)[:, None])
        covariance[:trained_width, :trained_width] += (
            min(MOST_DOUBT, spread / max(drift.trace(), 1e-9)) * drift
        )

    # Centring shifts all logits alike. Without it they can be so large that float32 loses their differences.
    centre = means.mean(0)
    weight = np.linalg.solve(covariance, (means - centre).T).T
    products = (means - centre) @ weight.T
    own = products.diagonal()
    bias = -own / 2 - weight @ centre
    gaps = np.maximum((own[:, None] + own) / 2 - products, 0)

    origins = [np.zeros(trained_width, np.float32)]
    if empties := [entry.empty[:trained_width] for entry in entries if entry.empty is not None]:
        origins.append(np.mean(empties, axis=0, dtype=np.float32))
    rows, means = rows[:, :trained_width], means[:, :trained_width]
    limits = np.stack([_limits(rows, labels, means, origin, reject) for origin in origins], axis=1)
    return Readout(classes, weight, bias, gaps, means, np.stack(origins), limits.astype(np.float32))


def _mean_outer_product(rows: np.ndarray) -> np.ndarray:
    return rows.T @ rows / len(rows)


def _limits(
    rows: np.ndarray, labels: np.ndarray, means: np.ndarray, origin: np.ndarray, reject: float
) -> np.ndarray:
    """To be known, an embedding must get `reject` times as far from the origin toward its class's mean
    as the least typical of the memory's own samples do.
    """
    if not reject:
        return np.full(len(means), -np.inf)
    rows, directions = rows - origin, means - origin
    counts = np.bincount(labels)
    peers = counts[labels] - 1
    # Each row is left out of its own mean.
    reach = ((peers + 1) * (rows * directions[labels]).sum(1) - (rows * rows).sum(1)) / peers.clip(min=1)
    usual = (np.bincount(labels, reach) / counts).clip(min=1e-6)
    least = np.quantile((reach / usual[labels])[peers > 0], LEAST_TYPICAL) if peers.any() else 0
    typical = np.where(counts > 1, least * usual, LONE_PROGRESS * (directions * directions).sum(1))
    return reject * typical + directions @ origin
