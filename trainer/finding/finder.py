"""From a frame to the things in it, the same for a learner and a snapshot. This needs no torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from onlearn.trainer import pixels
from onlearn.trainer.prediction import Detection
from onlearn.trainer.samples import Box

PATCHES = 660  # with the naming of a few boxes, about the cost of ten predictions
MOST_CANDIDATES = 64
MOST_LABELS_A_BOX = 5
LEAST_OBJECTNESS = 0.1  # each candidate costs a prediction
BELIEVED = 0.5
NOTHING_FINDABLE = "nothing can be found yet: teach a thing with boxes, or by moving it about in one scene"

Locate = Callable[[dict[str, np.ndarray]], Sequence[np.ndarray]]
"""Runs the graph of network/graphs/finder.py."""
Classify = Callable[[list[np.ndarray]], np.ndarray]
"""From crops to their probabilities."""


class Framing(NamedTuple):
    """A class is recognised best with as much around it as it was taught with."""

    zoom: float
    """0 for the box itself, or else the side of a square around it, in units of the root of its area."""
    classes: list[int]
    """Their places among the labels."""


@dataclass(frozen=True)
class Finder:
    readout: np.ndarray
    """`[width + 1, 2]`: from a patch to how much of it is inside a thing, and how near that one's centre."""
    framings: list[Framing]
    patch_size: int
    patches: int = PATCHES

    @classmethod
    def of_metadata(cls, about: dict[str, Any]) -> Self:
        framings = [Framing(entry["zoom"], entry["classes"]) for entry in about["framings"]]
        return cls(np.array(about["readout"], np.float32), framings, about["patch_size"], about["patches"])

    def as_metadata(self) -> dict[str, Any]:
        return {
            "patch_size": self.patch_size,
            "patches": self.patches,
            "framings": [framing._asdict() for framing in self.framings],
            "readout": self.readout.astype(float).round(6).tolist(),
        }

    def find(
        self,
        image: np.ndarray,
        crop: Box | None,
        locate: Locate,
        classify: Classify,
        labels: Sequence[str],
        min_confidence: float | None = None,
    ) -> list[Detection]:
        """With `min_confidence`, a box is given once for each label that reaches it."""
        image, (left, top) = pixels.cut(image, crop), crop[:2] if crop else (0, 0)
        frame = pixels.to_patches(image, self.patch_size, self.patches)
        shares, objectness = locate({"frame": frame, "readout": self.readout})
        least = BELIEVED if min_confidence is None else max(min_confidence, LEAST_OBJECTNESS)
        chosen = np.argsort(-objectness, kind="stable")[: min((objectness >= least).sum(), MOST_CANDIDATES)]
        if not len(chosen):
            return []
        size = np.array(image.shape[1::-1])
        corners = np.rint(shares[chosen] * np.tile(size, 2)).astype(int)
        corners[:, :2] = corners[:, :2].clip(max=size - 1)
        boxes = [
            Box(*row)
            for row in np.hstack([corners[:, :2], (corners[:, 2:] - corners[:, :2]).clip(1)]).tolist()
        ]

        confidences, beliefs = np.zeros((len(boxes), len(labels))), np.zeros(len(boxes))
        for zoom, classes in self.framings:
            crops = [pixels.cut(image, framed(box, zoom, size)) for box in boxes]
            own = classify(crops)[:, classes] * objectness[chosen, None]
            confidences[:, classes] = np.maximum(confidences[:, classes], own)
            beliefs = np.maximum(beliefs, own.sum(1))
        if min_confidence is None:  # a thing that is one of two look-alikes is still there
            pairs = [(row, confidences[row].argmax()) for row in np.flatnonzero(beliefs >= BELIEVED).tolist()]
        else:
            ranked = np.argsort(-confidences, axis=1, kind="stable")[:, :MOST_LABELS_A_BOX]
            pairs = [
                (row, column)
                for row, columns in enumerate(ranked)
                for column in columns
                if confidences[row, column] >= min_confidence and confidences[row, column] > 0
            ]
        boxes = [box._replace(x=box.x + left, y=box.y + top) for box in boxes]
        found = [
            Detection(labels[column], float(confidences[row, column]), boxes[row]) for row, column in pairs
        ]
        return sorted(found, key=lambda detection: -detection.confidence)


def framed(box: Box, zoom: float, size: np.ndarray) -> Box:
    """What is shown to the classifier for `box`, moved to lie inside a frame of this width and height."""
    if not zoom:
        return box
    corner, sides = np.reshape(box, (2, 2))
    window = np.minimum(np.maximum(zoom * np.sqrt(sides.prod()), sides), size)
    return Box(*(corner + (sides - window) / 2).clip(0, size - window).tolist(), *window.tolist())
