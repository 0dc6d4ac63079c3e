"""Asking about the latest frame, publishing the answer, and keeping recent frames for late labels."""

import logging
import threading
import time
from collections import deque
from typing import Any

import msgpack
import zmq

from onlearn.camera_demo.feed import Feed, Picture
from onlearn.camera_demo.smoothing import Smoother
from onlearn.runtime import Client, DaemonError, Prediction

log = logging.getLogger(__name__)

RECENT_SECONDS = 60
MOST_RECENT = 600
NEAREST_SECONDS = 2


class Watcher:
    def __init__(self, feed: Feed, client: Client, publisher: zmq.Socket, fps: float) -> None:
        self.feed, self.client, self.publisher, self.fps = feed, client, publisher, fps
        self.view: dict[str, Any] = {"state": "waiting"}
        """What the page shows. `state` is waiting, untaught, gone or answered."""
        self._recent: deque[Picture] = deque(maxlen=MOST_RECENT)
        self._smoother = Smoother()

    def recent(self, frame: int | None, at: float | None) -> Picture:
        """A published frame by its number, or the one nearest to a time, or else the last."""
        pictures = [picture for picture in self._recent.copy() if time.time() - picture.time < RECENT_SECONDS]
        if frame is not None:
            pictures = [picture for picture in pictures if picture.frame == frame]
        else:
            moment = time.time() if at is None else at
            near = (p for p in pictures if abs(p.time - moment) < NEAREST_SECONDS + 1 / self.fps)
            pictures = sorted(near, key=lambda picture: abs(picture.time - moment))
        if not pictures:
            raise DaemonError("bad_request", f"no such frame was published in the last {RECENT_SECONDS} s")
        return pictures[0]

    def run(self, stop: threading.Event) -> None:
        number = 0
        while not stop.is_set():
            if (frame := self.feed.frame_after(number, patience=0.5)) is None:
                if self.feed.state != "live":
                    self.view = {"state": "waiting"}
                continue
            number, start = frame.number, time.monotonic()
            self._recent.append(frame.picture)
            self._look_at(frame.picture)
            spent = time.monotonic() - start
            stop.wait(max(1 / self.fps - spent, min(spent, 1)))  # on a slow device, leave half to learning

    def _look_at(self, picture: Picture) -> None:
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
        message = {
            "frame": picture.frame,
            "time": picture.time,
            "label": prediction.label if prediction else None,
            "confidence": prediction.confidence if prediction else None,
            "smoothed": self.view.get("label"),
            "snapshot": prediction.snapshot if prediction else None,
        }
        self.publisher.send(msgpack.packb(message))
