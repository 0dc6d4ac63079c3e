"""Answers, the same from a learner, a snapshot file and a daemon."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from onlearn.trainer.samples import Box


@dataclass(frozen=True)
class Prediction:
    label: str | None
    """None if the image shows nothing that was taught."""
    confidence: float
    top: list[tuple[str, float]]
    """The likeliest labels with their confidences, best first, whether or not the image is known."""
    snapshot: int | None = None

    @classmethod
    def ranked(
        cls,
        labels: Sequence[str],
        probabilities: np.ndarray,
        known: bool,
        top: int,
        snapshot: int | None = None,
    ) -> Self:
        best = [(labels[i], float(probabilities[i])) for i in np.argsort(-probabilities, kind="stable")[:top]]
        return cls(best[0][0] if known else None, best[0][1], best, snapshot)

    @classmethod
    def of_reply(cls, reply: dict[str, Any]) -> Self:
        ranked = [(entry["label"], entry["confidence"]) for entry in reply["top"]]
        return cls(reply["label"], reply["confidence"], ranked, reply["snapshot"])

    def as_reply(self) -> dict[str, Any]:
        return {
            "label": self.label,
            "confidence": self.confidence,
            "top": [{"label": label, "confidence": confidence} for label, confidence in self.top],
            "snapshot": self.snapshot,
        }


@dataclass(frozen=True)
class Detection:
    label: str
    confidence: float
    box: Box
    """`x, y, width, height`, in pixels of the whole upright image."""

    def as_reply(self) -> dict[str, Any]:
        return {"label": self.label, "confidence": self.confidence, "box": list(self.box)}


@dataclass(frozen=True)
class Detections:
    objects: list[Detection]
    """The surest first."""
    snapshot: int | None = None

    @classmethod
    def of_reply(cls, reply: dict[str, Any]) -> Self:
        objects = [Detection(one["label"], one["confidence"], Box(*one["box"])) for one in reply["objects"]]
        return cls(objects, reply["snapshot"])

    def as_reply(self) -> dict[str, Any]:
        return {"objects": [found.as_reply() for found in self.objects], "snapshot": self.snapshot}
