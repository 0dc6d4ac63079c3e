"""Folders of `class/image` or `domain/class/image`, with or without splits, or with a label file."""

import logging
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from onlearn.runtime.display import some_of
from onlearn.runtime.sources.item import Dataset, Item, names_no_class, split_of_folder
from onlearn.runtime.sources.label_files import find_label_files, read_label_files
from onlearn.runtime.sources.layout import INFERRED, Layout
from onlearn.runtime.sources.walk import files_under, images_among
from onlearn.trainer.errors import OnlearnError, SettingsError

log = logging.getLogger(__name__)


class Place(NamedTuple):
    """Where an image lies: in which split, and in which other folders."""

    split: str | None
    names: tuple[str, ...]


def read_folder(root: Path, layout: Layout = INFERRED) -> Dataset:
    files = list(files_under(root))
    places = _places(root, images_among(files))
    if not places:
        raise OnlearnError(
            f"{root} holds no images that can be read: arrange it as class/image or domain/class/image"
        )
    tables = find_label_files(root, files, list(places))
    classes = {place.names[-1] for place in places.values() if place.names}
    if layout.names_a_column and not tables:
        raise SettingsError(f"{root} holds no label file: give the table as SOURCE, or name no column")
    if layout.names_a_column or (tables and not layout.last_folder and _lacks_classes(classes)):
        return read_label_files(root, tables, list(places), layout)
    if not classes or (all(map(names_no_class, classes)) and not layout.last_folder):
        raise _no_classes(root, classes)
    if tables and not layout.last_folder:
        log.warning("the folders give the classes: to go by %s, give it as SOURCE", tables[0])

    if loose := [path for path, place in places.items() if not place.names]:
        log.warning("%d images such as %s are in no class's folder, and are left out", len(loose), loose[0])
    places = {path: place for path, place in places.items() if place.names}
    if layout.last_folder:
        _warn_of_namesakes(places)
    else:
        _check_depths(places)
    items = []
    for path, (split, names) in places.items():
        domain = names[0] if len(names) == 2 and not layout.last_folder else None
        items.append(Item.of_file(path, names[-1], domain, split, repr(str(path))))
    if layout.last_folder:
        return Dataset(items, "folders, with the last one as the class")
    return Dataset(items, f"folders of {'domain/' * any(item.domain for item in items)}class/image")


def _places(root: Path, images: list[Path]) -> dict[Path, Place]:
    found = {path: path.relative_to(root).parts[:-1] for path in images}
    layouts = set(filter(None, found.values()))
    # The innermost folder is a class, even one called train, unless all of them are splits.
    ends_in_split = len(layouts) > 1 and all(split_of_folder(folders[-1]) for folders in layouts)
    has_splits_on_top = any(split_of_folder(folders[0]) for folders in layouts if folders[1:])

    def place(folders: tuple[str, ...]) -> Place:
        outer = folders if ends_in_split or (has_splits_on_top and len(folders) == 1) else folders[:-1]
        at = next((index for index, name in enumerate(outer) if split_of_folder(name)), None)
        if at is None:
            return Place(None, folders)
        return Place(split_of_folder(folders[at]), folders[:at] + folders[at + 1 :])

    return {path: place(folders) for path, folders in found.items()}


def _lacks_classes(folders: set[str]) -> bool:
    """Beside a label file, a lone folder of any name is only where the images are kept."""
    return len(folders) < 2 or all(map(names_no_class, folders))


def _no_classes(root: Path, folders: set[str]) -> OnlearnError:
    cure = "arrange it as class/image or domain/class/image, or give its label file as SOURCE"
    if not folders:
        return OnlearnError(f"{root} holds images but no class folders: {cure}")
    return OnlearnError(
        f"{root} holds images in {some_of(sorted(folders))} but no class folders: {cure}; "
        "if that is a class's name, give --last-folder"
    )


def _warn_of_namesakes(places: dict[Path, Place]) -> None:
    branches = Counter(names[-1] for names in {place.names for place in places.values()})
    if shared := sorted(name for name, number in branches.items() if number > 1):
        log.warning("folders of the same name become one class: %s", some_of(shared))


def _check_depths(places: dict[Path, Place]) -> None:
    cure = "give --last-folder to take the folder that each image lies in as its class"
    first_at_depth: dict[tuple[str | None, int], Path] = {}
    for path, (split, names) in places.items():
        if len(names) > 2:
            raise OnlearnError(f"{path} is not at class/image or domain/class/image: {cure}")
        first_at_depth.setdefault((split, len(names)), path)
        if other := first_at_depth.get((split, 3 - len(names))):
            raise OnlearnError(
                f"{other} and {path} lie at different depths, so their classes are unclear: "
                f"move one, or {cure}"
            )
