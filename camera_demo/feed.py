"""Reading a camera, a stream or a file without end, and keeping only the latest frame."""

import logging
import os
import re
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from onlearn.camera_demo.crops import Crop
from onlearn.runtime import OnlearnError
from onlearn.trainer import pixels
from onlearn.trainer.samples import Box

log = logging.getLogger(__name__)

TIMEOUT_MS = 5000
FIRST_DELAY_SECONDS, LONGEST_DELAY_SECONDS = 0.5, 4
LONGEST_SIDE = 720


class Source:
    def __init__(self, text: str) -> None:
        self._text = text
        self.is_file = not text.isdecimal() and "://" not in text and not text.startswith("/dev/")
        if self.is_file and not Path(text).is_file():
            shown = "SOURCE" if re.search("[:@?=]", text) else text  # it may be a mistyped URL
            raise OnlearnError(
                f"{shown} is not a file: give a video, a device number or a URL such as rtsp://HOST"
            )

    @property
    def name(self) -> str:
        """With no secret in it. A password may be before an @, in the query, or even in the path."""
        scheme, is_url, rest = self._text.partition("://")
        if not is_url:
            return f"camera {self._text}" if self._text.isdecimal() else Path(self._text).name
        login, _, address = rest.rpartition("@")
        host = re.match(r"([\w.-]+|\[[\w:]+\])(:\d+)?(?=[/?#]|$)", address)
        if not host or re.search("[/?#&=]", login):  # then the @ may be inside a password that comes later
            return "the camera"
        return f"{scheme.rpartition('@')[2]}://{host[0]}"

    @property
    def identity(self) -> str:
        """Tells the channels of one recorder apart, and does not change with the password before the @."""
        return str(Path(self._text).resolve()) if self.is_file else re.sub(r"://.*@", "://", self._text)

    def open(self) -> cv2.VideoCapture:
        # OpenCV and FFmpeg would print the whole URL with their errors.
        os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        if self._text.isdecimal():
            return cv2.VideoCapture(int(self._text))
        if self._text.startswith("/dev/"):
            return cv2.VideoCapture(self._text)
        timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, TIMEOUT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, TIMEOUT_MS]
        return cv2.VideoCapture(self._text, cv2.CAP_FFMPEG, timeouts)


@dataclass(frozen=True)
class Picture:
    """A frame as it is sent on and shown."""

    frame: int
    time: float
    jpeg: bytes
    size: tuple[int, int]
    """Its width and height."""

    def decode(self) -> np.ndarray:
        return pixels.swap_red_and_blue(pixels.decompress(self.jpeg))


@dataclass
class Frame:
    number: int
    time: float
    bgr: np.ndarray
    corner: tuple[int, int]
    """Where its crop starts in the camera's own frame."""

    @cached_property
    def shrunk(self) -> np.ndarray:
        return pixels.fit(self.bgr, LONGEST_SIDE)

    @cached_property
    def picture(self) -> Picture:
        jpeg = cv2.imencode(".jpg", self.shrunk, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()
        return Picture(self.number, self.time, jpeg, (self.shrunk.shape[1], self.shrunk.shape[0]))

    def in_camera_pixels(self, box: Box) -> Box:
        """From pixels of its picture."""
        down, across = (self.bgr.shape[axis] / self.shrunk.shape[axis] for axis in (0, 1))
        left, top = self.corner
        return Box(left + across * box.x, top + down * box.y, across * box.width, down * box.height)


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
