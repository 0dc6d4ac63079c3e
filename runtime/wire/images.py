"""From the bytes of an image file to upright RGB pixels."""

import io
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from onlearn.trainer.errors import OnlearnError

MAX_PIXELS = 50_000_000
MAX_SIDE = 65_535
MAX_FILE_BYTES = 32 * 2**20
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
SUFFIXES = frozenset(
    [
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".png",
        ".webp",
        ".bmp",
        ".tif",
        ".tiff",
        ".gif",
        ".ppm",
        ".pgm",
        ".pbm",
    ]
)
BACKDROP = 255  # transparent parts show white, as in a viewer, and not the pixels that they hide


class BadImage(OnlearnError):
    pass


class ImageTooLarge(BadImage):
    pass


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ImageTooLarge(f"the file is over {MAX_FILE_BYTES // 2**20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise BadImage(f"the file cannot be read ({error.strerror})") from error
    except ValueError as error:
        raise BadImage(f"the path cannot name a file ({error})") from error


def decode(data: bytes, size: int | None = None, longest: int = 0) -> np.ndarray:
    """A large JPEG is decoded at a fraction: at least twice `size` a side, and `longest` on its long one."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=FORMATS) as image:
            check_size(image.width, image.height)  # from the header, before anything is allocated
            if size:
                width, height = (max(2 * size, side * longest // max(image.size)) for side in image.size)
                image.draft(None, (width, height))
            _scale_transparency_key(image)
            ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except BadImage:
        raise
    except Image.DecompressionBombError as error:
        raise ImageTooLarge(f"the image is over {MAX_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise BadImage(f"the bytes are not an image in one of {', '.join(FORMATS)}") from error
    except Exception as error:  # Pillow's decoders raise many kinds for a damaged file
        raise BadImage(f"the image is damaged ({error})") from error


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ImageTooLarge(f"the image is {width} x {height}, which is over {MAX_PIXELS:,} pixels")
    if max(width, height) > MAX_SIDE:
        raise ImageTooLarge(f"the image is {width} x {height}, which is over {MAX_SIDE:,} pixels a side")


def _scale_transparency_key(image: Image.Image) -> None:
    """Pillow scales a PNG's samples to 8 bits, but not the colour that the file marks as transparent."""
    key = image.info.get("transparency")
    if image.format == "PNG" and key is not None:
        layout = image.tile[0].args  # type: ignore[attr-defined]
        if layout == "RGB;16B":
            image.info["transparency"] = tuple(channel >> 8 for channel in key)
        elif layout in ("L;2", "L;4"):
            image.info["transparency"] = key * (85 if layout == "L;2" else 17)


def _to_rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
        wide = np.asarray(image)
        grey = np.where(wide == image.info.get("transparency", -1), BACKDROP, wide.clip(0, 65535) >> 8)
        return np.repeat(grey.astype(np.uint8)[..., None], 3, axis=2)
    if image.has_transparency_data:
        backdrop = Image.new("RGBA", image.size, (BACKDROP,) * 3)
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
