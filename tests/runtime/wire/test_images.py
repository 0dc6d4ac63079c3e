import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from onlearn.runtime.wire.images import BadImage, ImageTooLarge, decode
from onlearn.trainer import pixels

PHOTO = np.kron(np.random.default_rng(0).integers(0, 256, (2, 3, 3)), np.ones((16, 16, 1))).astype(np.uint8)


def saved(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def distance(one, other):
    return np.abs(one.astype(int) - other).mean()


def png_of(width, height, depth, colour_type, rows, transparent=None):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
    key = chunk(b"tRNS", transparent) if transparent else b""
    return b"\x89PNG\r\n\x1a\n" + header + key + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM"])
def test_each_format_gives_rgb(format):
    assert distance(decode(saved(Image.fromarray(PHOTO), format)), PHOTO) < 6


def test_cmyk_and_exif_rotation():
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = Image.fromarray(np.rot90(PHOTO)).convert("CMYK")
    assert distance(decode(saved(sideways, "JPEG", exif=exif)), PHOTO) < 6


@pytest.mark.parametrize(
    ("depth", "colour_type", "row", "key", "expected"),
    [
        (16, 0, b"\x80\x00\x10\x00", None, [128, 16]),
        (16, 0, b"\x80\x00\x10\x00", b"\x10\x00", [128, 255]),
        (4, 0, b"\x21", b"\x00\x01", [34, 255]),
        (16, 2, b"\x80\x00" * 3 + b"\x10\x00" * 3, b"\x10\x00" * 3, [128, 255]),
        (8, 6, b"\x40\x40\x40\xff\x40\x40\x40\x00", None, [64, 255]),
    ],
)
def test_depths_are_scaled_and_transparent_pixels_are_white(depth, colour_type, row, key, expected):
    assert decode(png_of(2, 1, depth, colour_type, b"\0" + row, key)).tolist() == [
        [[v] * 3 for v in expected]
    ]


@pytest.mark.parametrize("data", [b"", b"not an image", saved(Image.fromarray(PHOTO), "JPEG")[:-150]])
def test_a_damaged_file_is_refused(data):
    with pytest.raises(BadImage):
        decode(data)


@pytest.mark.parametrize("side", [8000, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    with pytest.raises(ImageTooLarge):
        decode(png_of(side, side, 8, 2, b""))


def test_shrinking_does_not_alias_even_when_the_other_side_grows():
    stripes = np.tile(np.array([0, 255], np.uint8)[None, :, None], (20, 500, 3))
    assert np.abs(pixels.resize(stripes, 50).astype(int) - 128).max() <= 1


def test_a_small_image_is_stored_exactly_and_a_large_one_at_working_size():
    assert np.array_equal(pixels.decompress(pixels.compress(PHOTO, 168)), PHOTO)
    large = cv2.resize(PHOTO, (900, 600))
    assert distance(pixels.decompress(pixels.compress(large, 168)), pixels.resize(large, 168)) < 2


def test_the_four_exif_orientations_give_one_picture(data):
    upright, *others = (
        pixels.resize(decode(p.read_bytes()), 64) for p in sorted(data.glob("formats/exif/*.jpg"))
    )
    assert len(others) == 3 and max(distance(upright, other) for other in others) < 2


def test_every_pngsuite_file_agrees_with_opencv(data):
    paths = sorted(data.glob("formats/pngsuite/*.png"))
    assert len(paths) > 40
    for path in paths:
        raw = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
        scaled = np.atleast_3d(raw / np.iinfo(raw.dtype).max)
        alpha = scaled[..., 3:] if scaled.shape[2] == 4 else 1
        if raw.ndim == 2 and b"tRNS" in (content := path.read_bytes()):  # OpenCV ignores it in grey files
            key = int.from_bytes(content[content.index(b"tRNS") + 4 :][:2]) / (2 ** content[24] - 1)
            alpha = ~np.isclose(scaled, key, rtol=0, atol=1e-6)
        expected = 255 * (scaled[..., :3][..., ::-1] * alpha + 1 - alpha)
        assert np.abs(decode(path.read_bytes()) - expected).max() <= 2, path.name


def test_a_large_jpeg_is_decoded_small_upright_and_much_as_it_would_be_shrunk():
    rng, saved = np.random.default_rng(0), io.BytesIO()
    exif = Image.Exif()
    exif[0x0112] = 6  # turned a quarter
    large = Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8)).resize((3200, 2400))
    large.save(saved, "JPEG", exif=exif)
    small, whole = decode(saved.getvalue(), 168), decode(saved.getvalue())
    assert (small.shape, whole.shape) == ((800, 600, 3), (3200, 2400, 3))
    assert np.abs(pixels.resize(small, 168).astype(int) - pixels.resize(whole, 168)).mean() < 1
