"""What is remembered about each camera from one start to the next."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from onlearn.trainer.errors import OnlearnError
from onlearn.trainer.storage.durable import digest, make_private_folder, write_durably

FORMAT = 1
FILE_NAME = "cameras.json"

Section = Literal["crops", "boxes"]


def key_of(identity: str) -> str:
    return digest(identity.encode(errors="replace"))[:16]  # a URL may hold a password


class Preferences:
    def __init__(self, folder: Path, camera: str) -> None:
        self._path = folder / FILE_NAME
        self._key = key_of(camera)
        self._lock = threading.Lock()

    def get(self, section: Section) -> Any:
        with self._opened() as saved:
            return saved.get(section, {}).get(self._key)

    def set(self, section: Section, value: object) -> None:
        with self._opened() as saved:
            saved.setdefault(section, {})[self._key] = value
            make_private_folder(self._path.parent)
            write_durably(self._path, json.dumps(saved).encode())

    @contextmanager
    def _opened(self) -> Iterator[dict[str, Any]]:
        path = self._path
        try:
            with self._lock:
                empty = {"format": FORMAT, "crops": {}}
                saved: Any = json.loads(path.read_bytes()) if path.exists() else empty
                if saved["format"] > FORMAT:
                    raise OnlearnError(
                        f"{path} has format {saved['format']}, newer than {FORMAT}: upgrade onlearn"
                    )
                yield saved
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise OnlearnError(
                f"cannot keep the camera's settings in {path} ({error}): delete it, or check its permissions"
            ) from error
