"""A sample before and after the store takes it, and the rules for its names."""

import unicodedata
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, NamedTuple, cast

import numpy as np

Role = Literal["train", "probe"]
Use = Literal["train", "probe", "unknown", "copy", "quarantined"]

NO_CLASS = 0
"""That of an example of what must be answered "unknown"."""
NO_DOMAIN = 0
MASK_SIDE = 84
MAX_NAME_LENGTH = 200


class Box(NamedTuple):
    """In pixels, from the top left."""

    x: float
    y: float
    width: float
    height: float


class KeptFrame(NamedTuple):
    data: bytes
    box: Box | None
    """Where the sample lies in it. None is all of it."""


@dataclass(frozen=True)
class Arrival:
    image: bytes
    """The working image, from `pixels.compress`."""
    label: str | None
    domain: str | None = None
    role: Role | None = None
    keep: bool = False
    request: bytes | None = None
    """A digest of the request's id and content, by which a repeat is recognised."""
    frame: KeptFrame | None = None


@dataclass(eq=False, slots=True)
class Sample:
    id: int
    class_id: int
    domain_id: int = NO_DOMAIN
    role: Role | None = None
    """What the sender asked for."""
    keep: bool = False
    use: Use | None = None
    """What admission decided; None until then."""
    released: int | None = None
    """The id of the sample at whose arrival this one lost its slot; its own if it never had one."""


class Embedded(NamedTuple):
    """What one network made of one sample."""

    rows: np.ndarray
    """The original, then its views."""
    empty: np.ndarray | None = None
    """Its scene with the object erased."""


class Mask(NamedTuple):
    """Where a sample's object is."""

    bits: bytes
    rim: np.ndarray
    """The colours around the image's edge, by which scenes are told apart."""
    shows_empty: bool
    """Whether this sample, with its object erased, is an example of an empty scene."""

    @property
    def pixels(self) -> np.ndarray:
        return np.unpackbits(np.frombuffer(self.bits, np.uint8)).reshape(MASK_SIDE, MASK_SIDE)


class ProbeRecord(NamedTuple):
    """Whether a probe was right in its class's best score, and in the latest one."""

    best: bool
    latest: bool


def clean_name(value: object, kind: str) -> str:
    """The stored spelling of a label or a domain."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        value = str(value)
    if not isinstance(value, str):
        raise ValueError(f"{kind} must be a string or an integer")
    # Cut first: normalising a long run of accents takes quadratic time. No character is made of over four.
    name = unicodedata.normalize("NFC", value.strip()[: 4 * MAX_NAME_LENGTH]).strip()
    if not name:
        raise ValueError(f"{kind} is empty")
    if len(name) > MAX_NAME_LENGTH or len(value.strip()) > 4 * MAX_NAME_LENGTH:
        raise ValueError(f"{kind} is longer than {MAX_NAME_LENGTH} characters")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise ValueError(f"{kind} {name!r} holds a control character or is not valid Unicode")
    return name


def check_label(label: object, is_unknown: bool) -> None:
    if is_unknown and label is not None:
        raise ValueError("an example of an unknown has no label: leave out one of the two")
    if not is_unknown and label is None:
        raise ValueError("label must be a string or an integer, unless unknown is true")


def clean_role(value: object) -> Role | None:
    if value not in (None, "train", "probe"):
        raise ValueError('role must be "train" or "probe"')
    return cast(Role | None, value)


def clean_domain(value: object) -> str | None:
    """A blank tag is no tag: forms and spreadsheets send it that way."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    return clean_name(value, "domain")
