"""How an image file's EXIF tag turns its pixels, and the boxes that were drawn on them."""

import warnings
from pathlib import Path
from typing import NamedTuple, Self

from PIL import ExifTags, Image

from onlearn.runtime.wire.images import FORMATS
from onlearn.trainer.samples import Box

# From the stored pixels to the upright ones, in this order: swap the axes, mirror across, mirror down.
TURNS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


class Orientation(NamedTuple):
    upright: tuple[int, int]
    """Width and height."""
    swaps: bool = False
    mirrors_across: bool = False
    mirrors_down: bool = False

    @classmethod
    def of_file(cls, path: Path) -> Self | None:
        """None if it cannot be read, which whoever wants its pixels will say."""
        try:
            with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS) as image:
                swaps, *mirrors = TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1), (False,))
                # Pillow gives a TIFF's size as it is upright, and any other's as it is stored.
                size = (image.height, image.width) if swaps and image.format != "TIFF" else image.size
                return cls(size, swaps, *mirrors)
        except Exception:  # Pillow's decoders raise many kinds for a damaged file
            return None

    @property
    def stored(self) -> tuple[int, int]:
        return self.upright[::-1] if self.swaps else self.upright

    def turned(self, box: Box) -> Box:
        """From the stored pixels to the upright ones."""
        x, y, width, height = (box.y, box.x, box.height, box.width) if self.swaps else box
        x = self.upright[0] - x - width if self.mirrors_across else x
        y = self.upright[1] - y - height if self.mirrors_down else y
        return Box(x, y, width, height)
