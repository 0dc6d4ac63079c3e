"""Test frames that are made from a data set's own: from afar, and side by side."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from onlearn.runtime.sources.item import Item
from onlearn.trainer import Detection
from onlearn.trainer.samples import Box, LabelledBox

DISTANCE = 3


def from_afar(item: Item, surroundings: Sequence[np.ndarray], rng: np.random.Generator) -> Item:
    """At a third of its size, as one tile in a frame of its old size. The other eight are `surroundings`.

    They are tiles too, so that neither sharpness nor a seam gives the thing's place away.
    """
    image = item.pixels()
    height, width = image.shape[:2]
    size = width // DISTANCE, height // DISTANCE
    tiles = [surroundings[index] for index in rng.integers(len(surroundings), size=DISTANCE**2)]
    row, column = rng.integers(DISTANCE, size=2).tolist()
    tiles[row * DISTANCE + column] = image
    tiles = [cv2.resize(tile, size, interpolation=cv2.INTER_AREA) for tile in tiles]
    mosaic = np.vstack([np.hstack(tiles[at : at + DISTANCE]) for at in range(0, len(tiles), DISTANCE)])
    mosaic = np.pad(mosaic, ((0, height % DISTANCE), (0, width % DISTANCE), (0, 0)), "edge")
    scale, corner = (size[0] / width, size[1] / height), (column * size[0], row * size[1])
    return with_pixels(item, mosaic, scale, corner)


def with_pixels(
    item: Item, image: np.ndarray, scale: tuple[float, float], corner: tuple[int, int] = (0, 0)
) -> Item:
    """`image` shows the item's frame at that scale and corner, so its boxes go there too."""
    factors, shifts = np.tile(scale, 2), np.array([*corner, 0, 0])

    def moved(boxes: Sequence[LabelledBox]) -> tuple[LabelledBox, ...]:
        return tuple(LabelledBox(label, Box(*(factors * box + shifts).tolist())) for label, box in boxes)

    return replace(item, content=image, boxes=moved(item.boxes or ()), ignored=moved(item.ignored))


class Pair(NamedTuple):
    left: Item
    right: Item

    @property
    def name(self) -> str:
        return "+".join(f"{item.label}-{Path(item.name).stem}" for item in self)

    def pixels(self) -> np.ndarray:
        return np.hstack([item.pixels() for item in self])

    def things_among(self, objects: Sequence[Detection]) -> int:
        """How many of the two have a find with their label, centred in their own half."""
        seam = self.left.pixels().shape[1]
        placed = {(found.label, found.box.x + found.box.width / 2 < seam) for found in objects}
        return len(placed & {(self.left.label, True), (self.right.label, False)})


def pairs_of(items: Sequence[Item], count: int, rng: np.random.Generator) -> list[Pair]:
    """Each is of two different classes."""
    pairs = []
    for index in rng.permutation(len(items))[:count]:
        others = [item for item in items if item.label != items[index].label]
        pairs.append(Pair(items[index], others[rng.integers(len(others))]))
    return pairs
