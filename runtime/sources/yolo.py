"""YOLO's text: a file for each image, and one that names the classes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from onlearn.runtime.sources.annotations import Annotation, Mark
from onlearn.runtime.sources.box_folders import (
    Twins,
    absolute,
    read_lines,
    read_text,
    splits_by_folder,
    warn_of_orphans,
)
from onlearn.runtime.sources.item import SPLITS, is_image_name
from onlearn.runtime.sources.walk import files_under, images_among
from onlearn.trainer.errors import OnlearnError
from onlearn.trainer.samples import Box

YAML = (".yaml", ".yml")
NAME_LISTS = ("classes.txt", "_darknet.labels")
DARKNET_SETTINGS = "obj.data"


class Description(NamedTuple):
    names: dict[int, str]
    has_keypoints: bool
    splits: dict[str, list[Path]]
    """The images of those that it lists."""


def names_classes(path: Path) -> bool:
    if path.suffix.lower() in YAML:
        return path.is_file() and b"names" in path.read_bytes()
    if path.suffix.lower() != ".names" and path.name.lower() not in NAME_LISTS:
        return False
    # A table of images and their classes may have such a name too.
    return not any(map(is_image_name, re.split(r"[\s,;|]", path.read_text(errors="replace"))))


def home_of(file: Path) -> Path:
    """The data set's folder. A YAML file's `path` is often stale, so it counts only if nothing is nearer."""
    settings = _yaml(file) if file.suffix.lower() in YAML else {}
    named = file.parent / str(settings.get("path", ""))
    if (
        "path" in settings
        and named.is_dir()
        and not any(_found(file.parent, at) for _, at in _entries(settings))
    ):
        return named
    return file.parent.parent if file.parent.name.lower() == "labels" else file.parent


def has_labels(files: list[Path], images: list[Path]) -> bool:
    twins = Twins(images)
    return any(twins.of(file) for file in files if file.suffix.lower() == ".txt")


def read_yolo(
    descriptions: list[Path], root: Path, files: list[Path], images: list[Path]
) -> list[Annotation]:
    first, *others = described = [_described(file, root) for file in descriptions]
    for file, other in zip(descriptions[1:], others, strict=True):
        if other.names != first.names:
            raise OnlearnError(f"{descriptions[0]} and {file} name other classes: give one of them as SOURCE")
    listed = defaultdict[Path, set[str]](set)  # an image may be in several splits
    for split, paths in (entry for description in described for entry in description.splits.items()):
        for path in paths:
            listed[absolute(path)].add(split)
    # Where a split is listed, other images nearby may be another data set's.
    settled = {split for splits in listed.values() for split in (*splits, None)}
    twins, folder_splits = Twins(images), splits_by_folder(root, images)
    has_keypoints = any(description.has_keypoints for description in described)
    annotations, orphans = [], []
    for file in files:
        if file.suffix.lower() != ".txt" or names_classes(file):
            continue
        if not (own := twins.of(file)) and "labels" in map(str.lower, file.parts[-3:-1]):
            orphans.append(file)
        for image in own:
            splits: list[str | None] = [*sorted(listed.get(absolute(image), ()))]
            if not splits and folder_splits[image] not in settled:
                splits = [folder_splits[image]]
            lines = enumerate(read_lines(file) if splits else (), 1)
            marks = [_mark(file, number, line, first.names, has_keypoints) for number, line in lines if line]
            annotations += [Annotation(file, image, marks, is_relative=True, split=name) for name in splits]
    warn_of_orphans(root, orphans)
    return annotations


def _mark(file: Path, number: int, line: str, names: dict[int, str], has_keypoints: bool) -> Mark:
    where = f"line {number}"
    try:
        index, *values = map(float, line.split())
    except ValueError:
        index, values = 0, []
    if len(values) == 4 or (has_keypoints and len(values) > 4):
        x, y, width, height = values[:4]
        box = Box(x - width / 2, y - height / 2, width, height)
    elif len(values) >= 6 and len(values) % 2 == 0:  # a polygon, or the corners of a rotated box
        xs, ys = values[::2], values[1::2]
        box = Box(min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys))
    else:
        raise OnlearnError(f"{file}, {where} is not a class's number and then a box or a polygon: correct it")
    if index not in names:
        raise OnlearnError(f"{file}, {where} is of class {index:g}, which has no name: add it to the names")
    return Mark(where, names[int(index)], box)


def _described(file: Path, root: Path) -> Description:
    if file.suffix.lower() in YAML:
        settings = _yaml(file)
        names = settings.get("names")
    else:
        names = [line.strip() for line in read_text(file).rstrip().splitlines()]
        darknet = file.with_name(DARKNET_SETTINGS)
        pairs = (line.partition("=") for line in (read_lines(darknet) if darknet.is_file() else ()))
        settings = {key.strip(): value.strip() for key, _, value in pairs}
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not (isinstance(names, dict) and names and all(key.isdecimal() for key in names)):
        raise OnlearnError(f"{file} names no classes: list them, or map their numbers to them")
    home, splits = home_of(file), defaultdict[str, list[Path]](list)
    if absolute(home).is_relative_to(absolute(root)):  # from above, one split was chosen
        for split, entry in _entries(settings):
            splits[split] += _listed(home, entry)
    return Description({int(key): name for key, name in names.items()}, "kpt_shape" in settings, splits)


def _entries(settings: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each split with its folders or lists, as they are written."""
    for key in settings.keys() & SPLITS:
        for entry in settings[key] if isinstance(settings[key], list) else [settings[key]]:
            yield SPLITS[key], str(entry)


def _yaml(file: Path) -> dict[str, Any]:
    try:
        settings = yaml.load(read_text(file), yaml.BaseLoader)  # all as text: a class may be `no` or `010`
    except yaml.YAMLError as error:
        raise OnlearnError(f"{file} is not YAML ({' '.join(str(error).split())}): correct it") from None
    return settings if isinstance(settings, dict) else {}


def _listed(home: Path, entry: str) -> list[Path]:
    """The images of a split's folder, or of its list."""
    if (path := _found(home, entry)) is None:
        return []
    if path.is_dir():
        return images_among(list(files_under(path)))
    lines = filter(is_image_name, read_lines(path))
    return [image for line in lines if (image := _found(path.parent, line) or _found(home, line))]


def _found(home: Path, written: str) -> Path | None:
    """Exports begin their paths with `../`, `data/` or another machine's folders. Only the end counts."""
    parts = [part for part in written.replace("\\", "/").split("/") if part.strip(".")]
    tails = [parts[start:] for start in range(len(parts)) if not start or parts[start:] != ["images"]]
    return next((path for tail in tails if (path := home.joinpath(*tail)).exists()), None)
