"""Reading a camera, a stream or a file without end, and keeping only the latest frame."""

import logging
import threading
import time
from contextlib import ExitStack, suppress
from typing import Literal

import cv2

from onlearn.camera_demo.cameras.frames import Frame
from onlearn.camera_demo.cameras.source import Source
from onlearn.camera_demo.crops import Crop

log = logging.getLogger(__name__)

FIRST_DELAY_SECONDS, LONGEST_DELAY_SECONDS = 0.5, 4


class Feed:
    """OpenCV queues what is not read, so a thread reads all the time."""

    def __init__(self, source: Source, crop: Crop | None) -> None:
        self.source, self.crop = source, crop
        self.state: Literal["connecting", "live", "lost"] = "connecting"
        self.problem = ""
        self._latest: Frame | None = None
        self._count = 0
        self._changed = threading.Condition()

    def frame_after(self, number: int, patience: float) -> Frame | None:
        """The latest frame, once there is one other than `number`."""

        def newer() -> Frame | None:
            return self._latest if self._latest and self._latest.number != number else None

        with self._changed:
            return self._changed.wait_for(newer, patience)

    def run(self, stop: threading.Event) -> None:
        delay = FIRST_DELAY_SECONDS
        while not stop.is_set():
            before, problem = self._count, "cannot be opened"
            with suppress(cv2.error), ExitStack() as stack:
                stack.callback((capture := self.source.open()).release)
                if capture.isOpened():
                    problem = self._read(capture, stop)
            if self._count > before:
                delay = FIRST_DELAY_SECONDS
                if self.source.is_file or stop.is_set():  # a file plays in a loop
                    continue
            if (self.state, self.problem) != ("lost", problem):
                log.warning("%s %s; trying again until it works", self.source.name, problem)
            self.state, self.problem, self._latest = "lost", problem, None
            stop.wait(delay)
            delay = min(2 * delay, LONGEST_DELAY_SECONDS)

    def _read(self, capture: cv2.VideoCapture, stop: threading.Event) -> str:
        """Until it fails. Return how."""
        # A recording is played at its own speed, also when it comes over HTTP.
        rate, is_recording = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT) > 1
        interval = (1 / rate if 0 < rate <= 1000 else 0.04) if self.source.is_file or is_recording else 0
        due = time.monotonic()
        while not stop.wait(max(due - time.monotonic(), 0)):
            is_read, image = capture.read()
            if not is_read:
                break
            due = max(due + interval, time.monotonic() - 1)
            height, width = image.shape[:2]
            x, y, crop_width, crop_height = self.crop or (0, 0, width, height)
            if x + crop_width > width or y + crop_height > height:
                return f"is {width} x {height}, which is too small for its --crop: give another, or none"
            if self.state != "live":
                log.info("%s is live at %d x %d", self.source.name, width, height)
            with self._changed:
                self._count += 1
                cropped = image[y : y + crop_height, x : x + crop_width]
                self._latest = Frame(self._count, time.time(), cropped, (x, y))
                self.state, self.problem = "live", ""
                self._changed.notify_all()
        return "gives no picture"
