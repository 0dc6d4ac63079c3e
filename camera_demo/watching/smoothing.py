"""A steady answer from predictions that flicker."""

import math
from collections import defaultdict
from typing import Any

from onlearn.runtime import Prediction

MEMORY_SECONDS = 0.6
SHOWN = 3
NEGLIGIBLE = 0.01


class Smoother:
    """Each frame votes for a label or for unknown, and votes fade with time."""

    def __init__(self) -> None:
        self._votes: dict[str | None, float] = {}
        self._confidences: dict[str | None, float] = {}
        self._as_of = -math.inf

    def add(self, prediction: Prediction, now: float) -> dict[str, Any]:
        kept, self._as_of = math.exp((self._as_of - now) / MEMORY_SECONDS), now

        def blend(old: dict[str | None, float], new: list[Any]) -> dict[str | None, float]:
            blended = defaultdict(
                float, {key: kept * value for key, value in old.items() if value > NEGLIGIBLE}
            )
            for key, value in new:
                blended[key] += (1 - kept) * value
            return dict(sorted(blended.items(), key=lambda item: -item[1]))

        self._votes = blend(self._votes, [(prediction.label, 1)])
        self._confidences = blend(self._confidences, prediction.top)
        label = next(iter(self._votes))
        return {
            "label": label,
            "confidence": None if label is None else self._confidences.get(label, 0),
            "top": [{"label": key, "confidence": value} for key, value in self._confidences.items()][:SHOWN],
        }
