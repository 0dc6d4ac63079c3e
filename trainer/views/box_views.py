"""IFO's views of a thing that has a box: smaller, tilted, loosely framed, and set into other frames."""

from collections.abc import Mapping

import cv2
import numpy as np

from onlearn.trainer import pixels
from onlearn.trainer.samples import Box

CROPS = ((1, False), (-1, True), (-1, False), (1, True))
"""For each view of a box: which way it is tilted, and whether it is seen from afar."""
TILT_DEGREES = (5, 40)  # a quarter turn could change the label
LOOSENESS = 0.08
FAR_PIXELS = (32, 80)

TILES = (3, 2)
FAR_PATCHES = (1.5, 4.5)
SURROUNDINGS = (0.3, 2.0)  # on each side, in units of the thing's size

CROWD, CROWD_TRIES = 6, 40
CROWD_PATCHES = (2.5, 8)
CROWD_GAP = (-0.1, 0.15)
MOST_OVERLAP = 0.15


def crops(frame: np.ndarray, box: Box, size: int, rng: np.random.Generator) -> np.ndarray:
    """`[views, size, size, 3]`: the box as a finder might cut it from another picture."""
    corner, sides = np.reshape(box, (2, 2))
    views = []
    for way, is_far in CROPS:
        centre = corner + sides * (0.5 + rng.normal(0, LOOSENESS / 2, 2))
        degrees = way * rng.uniform(*TILT_DEGREES)
        turn = np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
        # The box of the tilted ellipse: most things do not fill their corners.
        extent = np.array([np.hypot(*sides * turn), np.hypot(*sides * turn[::-1])])
        extent = np.maximum(extent * np.exp(rng.normal(LOOSENESS / 2, LOOSENESS, 2)), 1)
        transform = cv2.getRotationMatrix2D(centre.tolist(), degrees, 1)
        transform[:, 2] += extent / 2 - centre
        view = cv2.warpAffine(frame, transform, extent.astype(int).tolist(), borderMode=cv2.BORDER_REPLICATE)
        views.append(
            pixels.resize(pixels.fit(view, int(rng.integers(*FAR_PIXELS))) if is_far else view, size)
        )
    return np.stack(views)


def emptied(frame: np.ndarray, boxes: Mapping[int, Box], size: np.ndarray) -> np.ndarray:
    """At this width and height, with each box covered by other parts of the frame, or else by grey."""
    holes = np.zeros_like(frame[..., 0])
    for box in boxes.values():
        pixels.cut(holes, box)[:] = 1
    scene = cv2.resize(frame, size.tolist(), interpolation=cv2.INTER_AREA)
    is_hole = cv2.resize(holes, size.tolist(), interpolation=cv2.INTER_NEAREST)[..., None] > 0
    for shift in size[::-1] // 2 * np.array([(0, 1), (1, 0), (1, 1)]):
        is_also_a_hole = np.roll(is_hole, shift, (0, 1))
        scene = np.where(is_hole & ~is_also_a_hole, np.roll(scene, shift, (0, 1)), scene)
        is_hole &= is_also_a_hole
    return np.where(is_hole, np.uint8(128), scene)


def from_afar(
    frame: np.ndarray, boxes: np.ndarray, scene: np.ndarray, patch: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Things of `frame`, a few patches large, with some of what is around them, side by side on `scene`.

    Return the picture, the boxes in it, and the index in `boxes` of each.
    """
    picture = scene.copy()
    tile = np.array(scene.shape[1::-1]) // TILES
    shown, indices = [np.zeros((0, 4))], [np.zeros(0, int)]
    for place, index in zip(
        np.ndindex(TILES), np.resize(rng.permutation(len(boxes)), np.prod(TILES)), strict=True
    ):
        wanted = patch * np.exp(rng.uniform(*np.log(FAR_PATCHES))) / np.sqrt(boxes[index, 2:].prod())
        small = pixels.fit(frame, max(round(max(frame.shape) * min(wanted, *(tile / boxes[index, 2:]))), 1))
        size = np.array(small.shape[1::-1])
        scaled = boxes * np.tile(size / frame.shape[1::-1], 2)
        corner, sides = scaled[index].reshape(2, 2)
        shift = np.rint(place * tile + (tile - sides) * rng.uniform(0.2, 0.8, 2) - corner).astype(int)
        reach = np.sqrt(sides.prod()) * rng.uniform(*SURROUNDINGS, (2, 2))
        # In the picture's pixels: what lies within reach, in the frame and in the tile.
        low = np.maximum((corner - reach[0]).clip(0).astype(int) + shift, place * tile)
        high = np.minimum(
            np.ceil(corner + sides + reach[1]).clip(max=size).astype(int) + shift,
            (place + np.ones(2, int)) * tile,
        )
        if (high <= low).any():
            continue
        picture[low[1] : high[1], low[0] : high[0]] = pixels.cut(small, Box(*low - shift, *high - low))
        starts = (scaled[:, :2] + shift).clip(low, high)
        extents = (scaled[:, :2] + scaled[:, 2:] + shift).clip(low, high) - starts
        indices.append(np.flatnonzero(extents.min(1) >= 1))
        shown.append(np.hstack([starts, extents])[indices[-1]])
    return picture, np.concatenate(shown), np.concatenate(indices)


def crowded(
    frame: np.ndarray, boxes: np.ndarray, scene: np.ndarray, patch: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Things of `frame`, cut out and set to touch one another on `scene`. Returns as `from_afar` does."""
    picture, size = scene.astype(np.float32), np.array(scene.shape[1::-1])
    shown, indices = np.zeros((0, 4), int), list[int]()
    for index in rng.integers(len(boxes), size=CROWD_TRIES):
        side = patch * np.exp(rng.uniform(*np.log(CROWD_PATCHES)))
        sides = (boxes[index, 2:] * side / np.sqrt(boxes[index, 2:].prod())).clip(2, size).astype(int)
        corner = rng.integers(size - sides + 1)
        if len(shown):
            neighbour, axis = shown[rng.integers(len(shown))], rng.integers(2)
            gap = rng.uniform(*CROWD_GAP) * sides[axis]
            corner = neighbour[:2] + (neighbour[2:] - sides) / 2 + rng.normal(0, 0.2 * sides)
            corner[axis] = neighbour[axis] + rng.choice([neighbour[axis + 2] + gap, -sides[axis] - gap])
            corner = corner.clip(0, size - sides).astype(int)
        overlaps = np.minimum(shown[:, :2] + shown[:, 2:], corner + sides) - np.maximum(shown[:, :2], corner)
        smaller = np.minimum(shown[:, 2:].prod(1), sides.prod())
        if len(shown) == CROWD or (overlaps.clip(0).prod(1) > MOST_OVERLAP * smaller).any():
            continue
        thing = cv2.resize(
            pixels.cut(frame, Box(*boxes[index])), sides.tolist(), interpolation=cv2.INTER_AREA
        )
        # A box's corners are mostly its old scene, so they fade.
        across, down = (np.linspace(-1, 1, side) ** 4 for side in sides)
        opacity = ((1.12 - (across + down[:, None]) ** 0.25) / 0.16).clip(0, 1)[..., None]
        window = pixels.cut(picture, Box(*corner, *sides))
        window += opacity * (thing - window)
        shown, indices = np.vstack([shown, [*corner, *sides]]), [*indices, index]
    return picture.astype(np.uint8), shown.astype(float), np.array(indices)
