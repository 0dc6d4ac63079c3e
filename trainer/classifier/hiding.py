"""How far a readout can ignore the domains' directions."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from onlearn.trainer.classifier.leave_one_out import LeftOut
from onlearn.trainer.classifier.whitening import Whitening

STRENGTHS = (1, 1 / 8, 1 / 64, 1 / 512)
MOST_COST = 0.03  # in leave-one-out accuracy, which overstates it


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
