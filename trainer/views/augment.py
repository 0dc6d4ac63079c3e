"""The crop, flip and grey that the IFO paper applies to every method. Images are `[batch, size, size, 3]`."""

from collections.abc import Collection

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from onlearn.trainer.device import upload

CROP_AREA = (0.3, 1.0)
CROP_ASPECT = 4 / 3
GREY_CHANCE = 0.25
LUMA = np.array([0.299, 0.587, 0.114])


def augment(images: Tensor, kinds: Collection[str], rng: np.random.Generator) -> Tensor:
    count = len(images)
    extent, centre = np.ones((count, 2)), np.zeros((count, 2))
    if "crop" in kinds:
        aspect = CROP_ASPECT ** rng.uniform(-1, 1, (count, 1))
        extent = np.sqrt(rng.uniform(*CROP_AREA, (count, 1)) * np.hstack([aspect, 1 / aspect])).clip(max=1)
        centre = rng.uniform(-1, 1, (count, 2)) * (1 - extent)
    if "flip" in kinds:
        extent[:, 0] *= rng.choice([-1, 1], count)
    if "crop" in kinds or "flip" in kinds:
        images = window(images, upload(extent, images.device), upload(centre, images.device))
    if "grey" in kinds:
        chosen = upload(rng.random((count, 1, 1, 1)) < GREY_CHANCE, images.device)
        images = torch.where(chosen, images @ upload(LUMA[:, None], images.device), images)
    return images


def window(images: Tensor, extent: Tensor, centre: Tensor, outside: str = "border") -> Tensor:
    """Fill each frame with a window on it, given as (x, y) in units where the frame spans -1 to 1."""
    channels_first = images.permute(0, 3, 1, 2)
    transform = torch.cat([torch.diag_embed(extent), centre[:, :, None]], dim=2)
    grid = F.affine_grid(transform, list(channels_first.shape), align_corners=False)
    return F.grid_sample(channels_first, grid, padding_mode=outside, align_corners=False).permute(0, 2, 3, 1)
