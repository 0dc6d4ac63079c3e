"""The part of each camera's frame that is used, remembered from one start to the next."""

import logging
import re

from onlearn.camera_demo.preferences import Preferences
from onlearn.trainer.errors import SettingsError

log = logging.getLogger(__name__)

Crop = tuple[int, ...]


def parse(text: str) -> Crop | None:
    if text.strip().lower() == "none":
        return None
    parts = re.split(r"\s*,\s*|\s+", text.strip())
    if len(parts) != 4 or not all(part.isdecimal() for part in parts) or not all(map(int, parts[2:])):
        raise SettingsError(f"--crop cannot be {text}: write X,Y,WIDTH,HEIGHT in whole pixels, or none")
    return tuple(map(int, parts))


def remembered(preferences: Preferences, given: str | None) -> Crop | None:
    """The crop that is given, which is then saved, or else the one that was."""
    if given is not None:
        preferences.set("crops", crop := parse(given))
        return crop
    if not (saved := preferences.get("crops")):
        return None
    log.info("using the remembered --crop %s", ",".join(map(str, saved)))
    return tuple(saved)
