"""Asking about the latest frame, publishing the answer, and keeping recent frames for late labels."""

import logging
import threading
import time
from collections import Counter
from typing import Any

import msgpack
import zmq

from onlearn.camera_demo.cameras.feed import Feed
from onlearn.camera_demo.cameras.frames import Frame, Picture
from onlearn.camera_demo.finder import Finder
from onlearn.camera_demo.recent import RecentPictures
from onlearn.camera_demo.selection import Selector
from onlearn.camera_demo.smoothing import Smoother
from onlearn.camera_demo.steadying import Track
from onlearn.runtime import Client, DaemonError, Prediction

log = logging.getLogger(__name__)

MOST_RECENT = 600
NEAREST_SECONDS = 2


class Watcher:
    def __init__(self, feed: Feed, client: Client, finder: Finder, publisher: zmq.Socket, fps: float) -> None:
        self.feed, self.client, self.finder, self.publisher, self.fps = feed, client, finder, publisher, fps
        self.view: dict[str, Any] = {"state": "waiting"}
        """What the page shows. `state` is waiting, untaught, gone or answered."""
        self.objects: list[dict[str, Any]] | None = None
        """The boxes that it draws, in pixels of the picture."""
        self.selector = Selector(feed)
        self._recent = RecentPictures(MOST_RECENT)
        self._smoother = Smoother()
        self._interval = 1 / fps

    def recent(self, frame: int | None, at: float | None) -> Picture:
        """A published frame by its number, or the one nearest to a time, or else the last."""
        if frame is not None:
            return self._recent.numbered(frame)
        return self._recent.nearest(time.time() if at is None else at, NEAREST_SECONDS + self._interval)

    def run(self, stop: threading.Event) -> None:
        number = 0
        while not stop.is_set():
            if (frame := self.feed.frame_after(number, patience=0.5)) is None:
                if self.feed.state != "live":
                    self.view, self.objects = {"state": "waiting"}, None
                continue
            number, start = frame.number, time.monotonic()
            self._recent.add(frame.picture)
            prediction = self._predict(frame.picture)
            tracks = self.finder.look_at(frame, prediction.snapshot if prediction else None)
            self.objects = None if tracks is None else [_drawn(track) for track in tracks]
            self._publish(frame, prediction, tracks)
            spent = time.monotonic() - start
            # On a slow device, leave half to learning. A daemon that is gone needs no share.
            rest = max(1 / self.fps - spent, spent if prediction else min(spent, 1))
            self._interval = spent + rest
            stop.wait(rest)

    def _predict(self, picture: Picture) -> Prediction | None:
        prediction: Prediction | None = None
        try:
            prediction = self.client.predict(picture.jpeg)
            self.view = {
                "state": "answered",
                "frame": picture.frame,
                **self._smoother.add(prediction, time.monotonic()),
            }
        except DaemonError as error:
            state = "untaught" if error.code == "no_model" else "gone"
            if state == "gone" and self.view["state"] in ("answered", "untaught"):
                log.warning("no predictions: %s", error)
            self.view = {"state": state, "frame": picture.frame}
        return prediction

    def _publish(self, frame: Frame, prediction: Prediction | None, tracks: list[Track] | None) -> None:
        message = {
            "frame": frame.number,
            "time": frame.time,
            "label": prediction.label if prediction else None,
            "confidence": prediction.confidence if prediction else None,
            "smoothed": self.view.get("label"),
            "snapshot": prediction.snapshot if prediction else None,
            "objects": None if tracks is None else [_published(track, frame) for track in tracks],
            "counts": None if tracks is None else dict(Counter(track.label for track in tracks)),
        }
        self.publisher.send(msgpack.packb(message))


def _published(track: Track, frame: Frame) -> dict[str, Any]:
    box = [round(side, 1) for side in frame.in_camera_pixels(track.box)]
    return {"id": track.id, "label": track.label, "confidence": track.confidence, "box": box}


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
