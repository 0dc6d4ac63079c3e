"""A data set, and one labelled image of it."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from onlearn.runtime.wire import images
from onlearn.trainer.errors import OnlearnError
from onlearn.trainer.samples import Role, clean_domain, clean_name

EXPORT_INDEX = "samples.jsonl"
EXPORTED_FRAMES = "frames"
SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
STORAGE_WORDS = "|".join([*SPLITS, "(?:jpeg)?images?", "imgs?", "photos", "pictures", "data", "set"])
STORAGE_NAME = re.compile(rf"(?:(?:{STORAGE_WORDS})[ _-]?){{1,3}}(?:\d{{4}})?", re.IGNORECASE)


@dataclass(frozen=True)
class Item:
    name: str
    """What it is sorted by, and called in a message."""
    label: str
    domain: str | None
    split: str | None
    content: Path | np.ndarray = field(compare=False)
    role: Role | None = None

    @classmethod
    def of_file(cls, path: Path, label: str, domain: str | None, split: str | None, where: str) -> Self:
        try:
            return cls(str(path), clean_name(label, "the label"), clean_domain(domain), split, path)
        except ValueError as error:
            raise OnlearnError(f"{where}: {error}; correct it") from error

    def payload(self) -> bytes | np.ndarray:
        """What a client sends."""
        return images.read_bytes(self.content) if isinstance(self.content, Path) else self.content

    def pixels(self, size: int | None = None) -> np.ndarray:
        payload = self.payload()
        return images.decode(payload, size) if isinstance(payload, bytes) else payload


class Dataset(NamedTuple):
    items: list[Item]
    reading: str
    """How the source was read, in words for the user."""


def names_no_class(folder: str) -> bool:
    """Such as `train`, `images` or `test_set`: it says what kind of file is kept there."""
    return bool(STORAGE_NAME.fullmatch(folder))


def split_in(name: str) -> str | None:
    """The split that a name such as `Training_set.csv` mentions, if it mentions just one."""
    found = {SPLITS[part] for part in re.findall("[a-z]+", name.lower()) if part in SPLITS}
    return found.pop() if len(found) == 1 else None


def split_of_folder(name: str) -> str | None:
    return split_in(name) if names_no_class(name) else None


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in images.SUFFIXES
