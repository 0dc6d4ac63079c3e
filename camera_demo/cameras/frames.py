"""A camera's frame, and its JPEG."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from onlearn.trainer import pixels
from onlearn.trainer.samples import Box

LONGEST_SIDE = 720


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
