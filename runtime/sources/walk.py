"""The files under a folder, without those that an operating system or a tool put there."""

import logging
from collections.abc import Iterator
from pathlib import Path

from onlearn.runtime.sources.item import is_image_name

log = logging.getLogger(__name__)

UNREADABLE_SUFFIXES = (".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw")
SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # a link that leads back up
        return
    for path in sorted(folder.iterdir()):
        if not path.name.startswith(".") and path.name not in SYSTEM_FOLDERS:
            yield from files_under(path, (*above, real)) if path.is_dir() else [path]


def images_among(files: list[Path]) -> list[Path]:
    if unreadable := [path for path in files if path.suffix.lower() in UNREADABLE_SUFFIXES]:
        log.warning("left out %d images such as %s: save them as JPEG or PNG", len(unreadable), unreadable[0])
    return [path for path in files if is_image_name(path.name)]
