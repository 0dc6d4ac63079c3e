"""Solving the patch readout, by ridge regression. It says where a taught thing is, and not which."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from onlearn.trainer.finding.patch_rows import TOKEN_STEPS

RIDGE = 0.06  # of a token's variance
SURE_CORE = 0.5
LOOKS_TAUGHT = 0.35


class Taught(NamedTuple):
    rows: np.ndarray
    """Of `patch_rows`."""
    complete_at: int
    """The sample at whose arrival every taught thing in it had a box, or 0."""


def solve(lessons: Sequence[Taught], class_of: Mapping[int, int], first_of: Mapping[int, int]) -> np.ndarray:
    """`[width + 1, 2]`. `class_of` is by sample id, and `first_of` gives each class's first sample."""
    rows = np.concatenate([lesson.rows for lesson in lessons])
    complete_at = np.concatenate([np.full(len(lesson.rows), lesson.complete_at) for lesson in lessons])
    tokens = torch.from_numpy(rows["token"].copy()).float().div_(TOKEN_STEPS)
    is_unboxed = _unboxed_things(tokens.numpy(), rows, complete_at, class_of, first_of)
    weights = torch.from_numpy(np.where(is_unboxed, 0, rows["weight"]).astype(np.float32))
    weights /= weights.sum()
    targets = torch.from_numpy(rows["targets"].astype(np.float32))

    mean, mean_target = weights @ tokens, weights @ targets
    weighted = tokens.sub_(mean).mul_(weights.sqrt()[:, None])
    covariance = (weighted.T @ weighted).double()
    covariance.diagonal().add_(RIDGE)
    slopes = torch.linalg.solve(
        covariance, (weighted.T @ (weights.sqrt()[:, None] * targets)).double()
    ).float()
    return torch.vstack([slopes, mean_target - mean @ slopes]).numpy()


def _unboxed_things(
    tokens: np.ndarray,
    rows: np.ndarray,
    complete_at: np.ndarray,
    class_of: Mapping[int, int],
    first_of: Mapping[int, int],
) -> np.ndarray:
    """The rows outside every box that look like a class for which their frame does not vouch."""
    is_background, is_sure = rows["sample"] == 0, rows["targets"][:, 1] > SURE_CORE
    if not (is_background.any() and is_sure.any()):
        return np.zeros(len(rows), bool)
    class_ids, members = np.unique(
        [class_of[key] for key in rows["sample"][is_sure].tolist()], return_inverse=True
    )
    background = tokens[is_background]
    centre = background.mean(0)
    background -= centre
    prototypes = np.eye(len(class_ids), dtype=np.float32)[members].T @ (tokens[is_sure] - centre)
    prototypes /= np.linalg.norm(prototypes, axis=1, keepdims=True) + 1e-9
    is_alike = background @ prototypes.T > LOOKS_TAUGHT * np.linalg.norm(background, axis=1, keepdims=True)
    is_vouched_for = complete_at[is_background, None] >= [first_of[key] for key in class_ids.tolist()]
    is_background[is_background] = (is_alike & ~is_vouched_for).any(1)
    return is_background
