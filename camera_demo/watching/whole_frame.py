"""A camera with no regions: the answer for all of its frame and, if switched on, the things in it."""

from collections import Counter
from typing import Any

from onlearn.camera_demo.cameras.frames import Frame
from onlearn.camera_demo.watching.regions import RegionWatch
from onlearn.camera_demo.watching.smoothing import Smoother
from onlearn.camera_demo.watching.steadying import Track
from onlearn.runtime import Prediction

NO_ANSWER = dict.fromkeys(["label", "confidence", "smoothed", "snapshot", "objects", "counts"])


class WholeFrame:
    def __init__(self) -> None:
        self.naming, self.finding = RegionWatch(None, finds=False), RegionWatch(None, finds=True)
        self.view: dict[str, Any] = {"state": "waiting"}
        """What the page shows. `state` is waiting, untaught, gone or answered."""
        self.objects: list[dict[str, Any]] | None = None
        """The boxes that it draws, in pixels of the picture."""
        self._smoother = Smoother()

    def clear(self) -> None:
        self.view, self.objects = {"state": "waiting"}, None

    def advance(self, frame: Frame, now: float) -> dict[str, Any]:
        """After its two watches have. Returns the published keys."""
        tracks, look = self.finding.tracks, self.naming.look
        self.objects = None if tracks is None else [_drawn(track) for track in tracks]
        counts = None if tracks is None else dict(Counter(track.label for track in tracks))
        published = NO_ANSWER | {"objects": self.finding.objects(frame), "counts": counts}
        if look is None:
            self.view = {"state": self.naming.fault, "frame": frame.number}
            return published
        answer = look.result
        assert isinstance(answer, Prediction)
        self.view = {"state": "answered", "frame": frame.number, **self._smoother.add(answer, now)}
        return published | {
            "label": answer.label,
            "confidence": answer.confidence,
            "smoothed": self.view["label"],
            "snapshot": answer.snapshot,
        }


def _drawn(track: Track) -> dict[str, Any]:
    """With what a correction needs: the box before smoothing, and the frame that it was found in."""
    found = {"frame": track.frame, "box": track.found.box}
    return {
        "id": track.id,
        "label": track.label,
        "confidence": track.confidence,
        "box": track.box,
        "found": found,
    }
