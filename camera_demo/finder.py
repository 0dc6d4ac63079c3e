"""Asking what is where in a frame, only when the answer may have changed."""

import logging

import cv2
import numpy as np

from onlearn.camera_demo.cameras.frames import Frame
from onlearn.camera_demo.preferences import Preferences
from onlearn.camera_demo.steadying import Steadier, Track
from onlearn.runtime import Client, DaemonError, OnlearnError
from onlearn.trainer.pixels import fit
from onlearn.trainer.prediction import Detection

log = logging.getLogger(__name__)

THUMBNAIL_SIDE = 64  # its pixels average a sensor's noise away
LEAST_CHANGE = 12  # grey levels, in any one of them


class Finder:
    def __init__(self, client: Client, preferences: Preferences) -> None:
        self._client, self._preferences = client, preferences
        self.is_on = bool(preferences.get("boxes"))
        self._steadier = Steadier()
        self._snapshot: int | None = None
        self._thumbnail = np.empty(0, np.uint8)
        self._objects: list[Detection] | None = None
        """What that snapshot found in the frame of that thumbnail; None if it cannot find."""

    def switch(self, is_on: bool) -> None:
        if is_on != self.is_on:
            self.is_on = is_on
            try:
                self._preferences.set("boxes", is_on)
            except OnlearnError as error:
                log.warning("%s", error)

    def look_at(self, frame: Frame, snapshot: int | None) -> list[Track] | None:
        """The things that count, or None if boxes are off or the snapshot in service gives none."""
        objects = self._find(frame, snapshot) if self.is_on and snapshot is not None else None
        if objects is None:
            self._steadier.clear()
            return None
        return self._steadier.add(objects, frame.number, frame.time)

    def _find(self, frame: Frame, snapshot: int) -> list[Detection] | None:
        thumbnail = fit(frame.shrunk, THUMBNAIL_SIDE)
        if snapshot == self._snapshot and (self._objects is None or _are_alike(thumbnail, self._thumbnail)):
            return self._objects
        try:
            self._objects = self._client.find(frame.picture.jpeg).objects
        except DaemonError as error:
            if error.code != "no_model":
                log.warning("no boxes: %s", error)
            if error.code == "timeout":
                return None
            self._objects = None
        self._snapshot, self._thumbnail = snapshot, thumbnail
        return self._objects


def _are_alike(one: np.ndarray, other: np.ndarray) -> bool:
    return one.shape == other.shape and cv2.absdiff(one, other).max() < LEAST_CHANGE
