"""COCO's JSON: one file for many images."""

import codecs
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, TypeVar
from urllib.parse import unquote

from pydantic import AliasPath, BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, ValidationError

from onlearn.runtime.sources.annotations import Annotation, Mark, around_rotated
from onlearn.runtime.sources.box_folders import absolute, splits_by_folder
from onlearn.runtime.sources.places import split_in
from onlearn.trainer.errors import OnlearnError
from onlearn.trainer.samples import Box, clean_domain

KEYS = (b'"images"', b'"annotations"', b'"categories"')


class _Entry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Image(_Entry):
    id: str
    file_name: str
    width: float | None = None
    height: float | None = None
    # These two are `samples export`'s own.
    domain: Annotated[str | None, BeforeValidator(clean_domain)] = None
    complete: bool = True


class _Category(_Entry):
    id: str
    name: str


class _Object(_Entry):
    id: str | None = None
    image_id: str
    category_id: str
    bbox: tuple[float, float, float, float]
    iscrowd: bool | None = None
    rotation: FiniteFloat = Field(0, validation_alias=AliasPath("attributes", "rotation"))


class _Document(_Entry):
    images: list[_Image]
    annotations: list[_Object]
    categories: list[_Category]


Numbered = TypeVar("Numbered", _Image, _Category)


def is_coco(path: Path) -> bool:
    """Told without parsing it, so that a damaged one is reported and not passed over."""
    return (
        path.suffix.lower() == ".json" and path.is_file() and all(map(path.read_bytes().__contains__, KEYS))
    )


def home_of(file: Path) -> Path:
    """The folder that its images lie in or under."""
    folder = file.parent if file.parent.name else absolute(file).parent
    return folder.parent if folder.name.lower() == "annotations" else folder


def read_coco(files: list[Path], root: Path, images: list[Path]) -> list[Annotation]:
    """A file above `root` is read only for the images under `root`."""
    annotations, folder_splits = [], splits_by_folder(root, [*files, *images])
    for file in files:
        document, home = _parsed(file), absolute(home_of(file))
        is_above = not absolute(file).is_relative_to(absolute(root))
        near = [image for image in images if absolute(image).is_relative_to(home)]
        paths = _locate(file, [image.file_name for image in document.images], near)
        if not (paths or is_above):
            raise OnlearnError(
                f"none of the images of {file} is in {home_of(file)}: export it with its images"
            )
        marks = _marks(file, document)
        for image in document.images:
            if image.file_name in paths or not is_above:
                path = paths.get(image.file_name) or home_of(file) / image.file_name
                split = folder_splits.get(path) or split_in(file.stem) or folder_splits[file]
                annotations.append(
                    Annotation(
                        file,
                        path,
                        marks[image.id],
                        (image.width, image.height),
                        split=None if is_above else split,
                        domain=image.domain,
                        complete=image.complete,
                    )
                )
    return annotations


def _parsed(file: Path) -> _Document:
    try:
        return _Document.model_validate_json(file.read_bytes().removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])
        cause = f"{where[1:]}: {first['msg']}" if where else first["msg"]
        raise OnlearnError(
            f"{file} is not COCO with boxes ({cause}): correct it, or export it again"
        ) from None


def _marks(file: Path, document: _Document) -> dict[str, list[Mark]]:
    """By the image's id. A category with no box, such as the one that Roboflow puts first, is no class."""
    categories = _by_id(file, "categories", document.categories)
    marks: dict[str, list[Mark]] = {key: [] for key in _by_id(file, "images", document.images)}
    for index, entry in enumerate(document.annotations):
        where = f"annotations[{index}]" if entry.id is None else f"annotation {entry.id}"
        for kind, key, known in ("image", entry.image_id, marks), ("category", entry.category_id, categories):
            if key not in known:
                raise OnlearnError(f"{file}: {where} is of {kind} {key}, which is not listed; correct it")
        box = around_rotated(Box(*entry.bbox), entry.rotation)
        marks[entry.image_id].append(
            Mark(where, categories[entry.category_id].name, box, bool(entry.iscrowd))
        )
    return marks


def _by_id(file: Path, kind: str, entries: Sequence[Numbered]) -> dict[str, Numbered]:
    found: dict[str, Numbered] = {}
    for entry in entries:
        if found.setdefault(entry.id, entry) is not entry:
            raise OnlearnError(f"{file} has two {kind} with the id {entry.id}: give each its own")
    return found


def _locate(file: Path, written: list[str], images: list[Path]) -> dict[str, Path]:
    """Tools write paths of their own servers, so the file is the one whose path ends most like it."""
    split, subset = split_in(file.stem), file.stem.lower().removeprefix("instances_")
    home, by_name = absolute(home_of(file)), defaultdict(list)
    for image in images:
        parts = absolute(image).relative_to(home).parts
        if not split or split_in("/".join(parts[:-1])) in (split, None):  # splits number their files alike
            by_name[image.name.casefold()].append((image, parts[::-1]))

    def likeness(wanted: list[str], parts: tuple[str, ...]) -> tuple[int, bool, bool]:
        shared = next((n for n, (a, b) in enumerate(zip([*wanted, ""], parts, strict=False)) if a != b), None)
        return shared or len(parts) * (shared is None), shared is None, subset in map(str.lower, parts)

    paths, claims = {}, dict[Path, str]()
    for name in written:
        for spelling in name, unquote(name):
            wanted = re.split(r"[/\\]|\?d=", spelling)[::-1]
            if found := [(likeness(wanted, parts), image) for image, parts in by_name[wanted[0].casefold()]]:
                break
        else:
            continue
        best, *rivals = [image for score, image in found if score == max(found)[0]]
        if rivals:
            raise OnlearnError(
                f"{file} names {name}, which may be {best} or {rivals[0]}: write its folder too"
            )
        if claims.setdefault(best, name) != name:
            raise OnlearnError(
                f"{file} names {claims[best]} and {name}, and there is only {best}: add the other"
            )
        paths[name] = best
    return paths
