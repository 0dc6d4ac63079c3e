"""torchvision's data sets, by name."""

import os
from pathlib import Path

import numpy as np

from onlearn.runtime.sources.item import Item
from onlearn.trainer import pixels
from onlearn.trainer.errors import OnlearnError

NAMES = {name.lower(): name for name in ("MNIST", "FashionMNIST", "KMNIST", "CIFAR10", "CIFAR100")}


def read_named(name: str, split: str) -> list[Item]:
    import torchvision  # only here, so that other sources need no torch

    if split == "val":
        raise OnlearnError(f"{name} has no val split: give --split train or test")
    root = Path(os.environ.get("ONLEARN_DATASETS", "~/.cache/onlearn/datasets")).expanduser()
    try:
        dataset = getattr(torchvision.datasets, NAMES[name])(root, train=split == "train", download=True)
    except (OSError, RuntimeError) as error:
        raise OnlearnError(
            f"{name} is not a folder here and cannot be downloaded: put its files in {root}"
        ) from error
    labels = [label.partition(" - ")[0] for label in dataset.classes]  # MNIST's read "0 - zero"
    return [
        Item(f"{name}/{split}/{index:06}", labels[target], None, split, pixels.as_rgb(image))
        for index, (image, target) in enumerate(
            zip(np.asarray(dataset.data), np.asarray(dataset.targets), strict=True)
        )
    ]
