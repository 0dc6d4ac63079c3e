"""The part of each camera's frame that is used, remembered from one start to the next."""

import json
import logging
import re
from pathlib import Path
from typing import Any

from onlearn.trainer.errors import OnlearnError, SettingsError
from onlearn.trainer.storage.durable import digest, make_private_folder, write_durably

log = logging.getLogger(__name__)

FORMAT = 1
FILE_NAME = "cameras.json"

Crop = tuple[int, ...]


def parse(text: str) -> Crop | None:
    if text.strip().lower() == "none":
        return None
    parts = re.split(r"\s*,\s*|\s+", text.strip())
    if len(parts) != 4 or not all(part.isdecimal() for part in parts) or not all(map(int, parts[2:])):
        raise SettingsError(f"--crop cannot be {text}: write X,Y,WIDTH,HEIGHT in whole pixels, or none")
    return tuple(map(int, parts))


def remembered(folder: Path, camera: str, given: str | None) -> Crop | None:
    """The crop that is given, which is then saved, or else the one that was."""
    path, key = folder / FILE_NAME, digest(camera.encode(errors="replace"))[:16]  # a URL may hold a password
    try:
        saved: Any = json.loads(path.read_bytes()) if path.exists() else {"format": FORMAT, "crops": {}}
        if saved["format"] > FORMAT:
            raise OnlearnError(f"{path} has format {saved['format']}, newer than {FORMAT}: upgrade onlearn")
        if given is not None:
            saved["crops"][key] = parse(given)
            make_private_folder(folder)
            write_durably(path, json.dumps(saved).encode())
        elif saved["crops"].get(key):
            log.info("using the remembered --crop %s", ",".join(map(str, saved["crops"][key])))
        return tuple(saved["crops"].get(key) or ()) or None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise OnlearnError(
            f"cannot keep crops in {path} ({error}): delete it, or check its permissions"
        ) from error
