"""CIER in closed form: what the domain tags say that a readout should ignore. See docs/methods.md."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from onlearn.trainer.classifier.leave_one_out import LeftOut
from onlearn.trainer.classifier.statistics import Member
from onlearn.trainer.classifier.whitening import Whitening
from onlearn.trainer.samples import NO_DOMAIN

MOST_ROWS = 2000
DIRECTION_WEIGHT = 16.0
RIDGE_WEIGHT = 50.0  # divided by the degrees of freedom: many classes' shifts show their own directions
LEAST_FREEDOM = 7
STRENGTHS = (1, 1 / 8, 1 / 64, 1 / 512)
MOST_COST = 0.03  # in leave-one-out accuracy, which overstates it


class Cells(NamedTuple):
    """A cell is the tagged samples of one class in one domain. Views are left out: they falsify the tag."""

    classes: np.ndarray
    domains: np.ndarray
    counts: np.ndarray
    means: np.ndarray
    """`[cells, width]`"""
    noise: np.ndarray
    """`[width]`: the variance inside a cell."""

    @classmethod
    def of(cls, members: Iterable[Member]) -> Self | None:
        """None unless there are several domains, and a cell with several samples."""
        grouped = defaultdict(list)
        for member in members:
            if member.domain_id != NO_DOMAIN:
                grouped[member.class_id, member.domain_id].append(member.embedded.rows[0])
        keys = sorted(grouped)
        if len({domain for _, domain in keys}) < 2:
            return None
        most = max(MOST_ROWS // len(keys), 2)
        cells = [np.stack(grouped[key][:: -(-len(grouped[key]) // most)], dtype=np.float32) for key in keys]
        counts = np.array([len(rows) for rows in cells])
        if not (freedom := int(counts.sum()) - len(keys)):
            return None
        noise = np.sum([len(rows) * rows.var(0) for rows in cells], axis=0) / freedom
        classes, domains = np.array(keys).T
        return cls(classes, domains, counts, np.stack([rows.mean(0) for rows in cells]), noise)


def shift_variance(cells: Cells, parts: Sequence[slice]) -> np.ndarray:
    """`[width]`: how far a class moves between its domains in each column's part, beyond sampling noise.

    It will move as far into a domain that it lacks, in a direction that nothing in the memory shows.
    """
    variance, (groups, sizes) = np.zeros(len(cells.noise), np.float32), _groups(cells.classes)
    if freedom := len(groups) - len(sizes):
        offsets = cells.means - _means(cells.means, groups, cells.counts)[groups]
        excess = (cells.counts @ np.square(offsets) / freedom - cells.noise) / cells.counts.mean()
        for columns in parts:
            variance[columns] = max(excess[columns].sum(), 0) * RIDGE_WEIGHT / max(freedom, LEAST_FREEDOM)
    return variance


def domain_directions(cells: Cells, ridge: np.ndarray) -> np.ndarray:
    """`[domains, width]`: rows whose outer products, added to the covariance, hide the domain from a readout.

    Domains also differ merely by holding other classes. An F ratio says how much of the difference is more
    than that. A domain of one class cannot be told from that class.
    """
    groups, sizes = _groups(cells.domains)
    is_shared = sizes[groups] > 1
    means, (groups, sizes) = cells.means[is_shared], _groups(cells.domains[is_shared])
    if len(sizes) < 2:
        return means[:0]
    centres = _means(means, groups, np.ones(len(means)))
    between = sizes @ np.square(centres - means.mean(0)) / (len(sizes) - 1)
    within = np.square(means - centres[groups]).sum(0) / (len(means) - len(sizes))
    share = max(1 - (within / ridge).sum() / max((between / ridge).sum(), 1e-12), 0)
    return (centres - centres.mean(0)) * np.float32(share * (DIRECTION_WEIGHT / len(sizes)) ** 0.5)


def hiding(
    directions: np.ndarray, covariance: Tensor, centre: np.ndarray, left_out: Callable[[Whitening], LeftOut]
) -> Whitening:
    """A whitening that hides these directions as far as the classes can spare them.

    Where like things share a place, as apples do a shelf, the shelf's direction is also the apples'.
    """
    plain = Whitening(covariance, centre)
    if directions.any():
        before, rows = left_out(plain), torch.from_numpy(directions)
        for strength in STRENGTHS:
            whitening = Whitening(covariance.addmm(rows.T, rows, alpha=strength), centre)
            if left_out(whitening).errors() - before.errors() <= MOST_COST * len(before.rows):
                return whitening
    return plain


def _groups(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, numbered from 0, and each group's size."""
    return np.unique(ids, return_inverse=True, return_counts=True)[1:]


def _means(rows: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    sums = np.zeros((groups.max() + 1, rows.shape[1]), np.float32)
    for group, row, weight in zip(groups, rows, weights.tolist(), strict=True):
        sums[group] += weight * row
    return sums / np.bincount(groups, weights).astype(np.float32)[:, None]
