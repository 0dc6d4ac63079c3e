"""Folders of `class/image` or `domain/class/image`, with or without splits."""

import logging
from collections.abc import Iterator
from pathlib import Path

from onlearn.runtime.sources.item import EXPORT_INDEX, EXPORTED_FRAMES, SPLITS, Item, is_image_name
from onlearn.trainer.errors import OnlearnError

log = logging.getLogger(__name__)

DEEPEST = 4  # one more than split/domain/class, so that a layout too deep is named and a link loop ends
UNREADABLE_SUFFIXES = (".heic", ".heif", ".avif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw")
SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")


def read_folder(root: Path) -> list[Item]:
    everything = list(_files_under(root, DEEPEST))
    if (root / EXPORT_INDEX).is_file():  # the frames that an export's samples lie in are no class
        everything = [path for path in everything if path.parent != root / EXPORTED_FRAMES]
    if unreadable := [path for path in everything if path.suffix.lower() in UNREADABLE_SUFFIXES]:
        log.warning("left out %d images such as %s: save them as JPEG or PNG", len(unreadable), unreadable[0])
    found = {path: path.relative_to(root).parts[:-1] for path in everything if is_image_name(path.name)}
    files = {path: folders for path, folders in found.items() if folders}
    if not files:
        held = "images but no class folders" if found else "no images that can be read"
        raise OnlearnError(f"{root} holds {held}: arrange it as class/image or domain/class/image")
    if len(files) < len(found):
        log.warning("%d images directly in %s have no class, and are left out", len(found) - len(files), root)

    # The innermost folder is a class, even one called train, unless all of them are splits.
    innermost = {folders[-1].lower() for folders in files.values()}
    ends_in_split = innermost <= SPLITS.keys() and (len(innermost) > 1 or len(set(files.values())) > 1)
    items = []
    first_at_depth: dict[tuple[str | None, int], Path] = {}
    for path, folders in files.items():
        outer = folders if ends_in_split else folders[:-1]
        at = next((index for index, name in enumerate(outer) if name.lower() in SPLITS), None)
        split, names = (
            (None, folders) if at is None else (SPLITS[folders[at].lower()], folders[:at] + folders[at + 1 :])
        )
        if len(names) not in (1, 2):
            raise OnlearnError(
                f"{path} is not at class/image or domain/class/image: move it, or give another folder"
            )
        first_at_depth.setdefault((split, len(names)), path)
        if other := first_at_depth.get((split, 3 - len(names))):
            raise OnlearnError(
                f"{other} and {path} lie at different depths, so their classes are unclear: move one"
            )
        items.append(
            Item.of_file(path, names[-1], names[0] if len(names) == 2 else None, split, repr(str(path)))
        )
    return items


def _files_under(folder: Path, depth: int) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name in SYSTEM_FOLDERS:
            continue
        if not path.is_dir():
            yield path
        elif depth:
            yield from _files_under(path, depth - 1)
