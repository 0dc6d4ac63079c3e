"""Arithmetic on boxes."""

from onlearn.trainer.samples import Box

LEAST_BOX_SIDE = 4


def area(box: Box) -> float:
    return box.width * box.height


def intersection(one: Box, other: Box) -> Box:
    left, top = max(one.x, other.x), max(one.y, other.y)
    right = min(one.x + one.width, other.x + other.width)
    bottom = min(one.y + one.height, other.y + other.height)
    return Box(left, top, max(right - left, 0), max(bottom - top, 0))


def iou(one: Box, other: Box) -> float:
    shared = area(intersection(one, other))
    return shared / (area(one) + area(other) - shared) if shared else 0


def scaled(box: Box, factor: float) -> Box:
    """About its centre."""
    width, height = factor * box.width, factor * box.height
    return Box(box.x + (box.width - width) / 2, box.y + (box.height - height) / 2, width, height)
