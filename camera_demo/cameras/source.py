"""What the user names as a camera."""

import os
import re
from pathlib import Path

import cv2

from onlearn.runtime import OnlearnError

TIMEOUT_MS = 5000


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
