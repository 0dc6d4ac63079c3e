"""What a COCO, YOLO or VOC file says of one image, and how that becomes an item with checked boxes."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from onlearn.runtime.sources.item import NO_LABEL, Item
from onlearn.runtime.sources.orientation import Orientation
from onlearn.trainer.errors import OnlearnError
from onlearn.trainer.samples import MAX_BOXES, Box, LabelledBox, boxes_within, clean_boxes

log = logging.getLogger(__name__)

MOST_FAULTS_NAMED = 20


class Mark(NamedTuple):
    """A box as it is written."""

    where: str
    """Such as `line 3`."""
    label: str
    box: Box
    is_ignored: bool = False


@dataclass(frozen=True)
class Annotation:
    file: Path
    image: Path
    marks: Sequence[Mark]
    size: tuple[float | None, float | None] = (None, None)
    """The image's width and height, if the file states them."""
    is_relative: bool = False
    """Whether the boxes are in shares of the image's sides."""
    split: str | None = None
    domain: str | None = None
    complete: bool = True


def around_rotated(box: Box, degrees: float) -> Box:
    """CVAT writes a rotated rectangle as it was before the turn, and the angle beside it."""
    if not degrees:
        return box
    cos, sin = (abs(ratio(math.radians(degrees))) for ratio in (math.cos, math.sin))
    width, height = box.width * cos + box.height * sin, box.width * sin + box.height * cos
    return Box(box.x + (box.width - width) / 2, box.y + (box.height - height) / 2, width, height)


def as_items(annotations: Sequence[Annotation]) -> list[Item]:
    """With boxes in pixels of the upright images. All faults are found at once, to be cured at once."""
    pairs = [(annotation, Orientation.of_file(annotation.image)) for annotation in annotations]
    # Sizes cannot show whether a half turn was applied. But a tool that ignores one tag ignores all.
    evidence = {
        annotation.size == turn.stored
        for annotation, turn in pairs
        if turn and turn.stored != turn.upright and all(annotation.size)
    }
    items, faults = [], []
    for annotation, turn in pairs:
        try:
            items.append(_item(annotation, turn, tool_ignores_exif=evidence == {True}))
        except ValueError as error:
            faults.append(f"{annotation.file}, on {annotation.image.name}: {error}")
    for fault in faults[1:MOST_FAULTS_NAMED]:
        log.warning("%s", fault)
    if faults:
        more = f", and the faults on {len(faults) - 1:,} more of the images" if faults[1:] else ""
        raise OnlearnError(f"{faults[0]}; correct it{more}")
    return items


def _item(annotation: Annotation, turn: Orientation | None, tool_ignores_exif: bool) -> Item:
    if len(annotation.marks) > MAX_BOXES:
        raise ValueError(f"there are {len(annotation.marks)} boxes, and a frame may have {MAX_BOXES}")
    if turn and all(annotation.size) and annotation.size not in (turn.upright, turn.stored):
        sizes = "{:g} x {:g} image, and this one is {} x {}".format(*annotation.size, *turn.upright)
        raise ValueError(f"the boxes were drawn on a {sizes}")
    kept: dict[bool, list[LabelledBox]] = {False: [], True: []}
    for mark in annotation.marks:
        try:
            boxes = clean_boxes([{"label": mark.label, "box": mark.box}])
            if turn:  # otherwise the image will be skipped
                box = _upright(mark.box, annotation, turn, tool_ignores_exif)
                boxes = boxes_within([boxes[0]._replace(box=box)], *turn.upright)
        except ValueError as error:
            raise ValueError(str(error).replace("boxes[0]", mark.where, 1)) from None
        kept[mark.is_ignored] += boxes
    return Item(
        str(annotation.image),
        NO_LABEL,
        annotation.domain,
        annotation.split,
        annotation.image,
        boxes=tuple(kept[False]),
        ignored=tuple(kept[True]),
        complete=annotation.complete,
    )


def _upright(box: Box, annotation: Annotation, turn: Orientation, tool_ignores_exif: bool) -> Box:
    if annotation.is_relative:
        return Box(*(round(share * side, 2) for share, side in zip(box, 2 * turn.upright, strict=True)))
    is_on_stored = annotation.size == turn.stored and (tool_ignores_exif or turn.stored != turn.upright)
    return turn.turned(box) if is_on_stored else box
