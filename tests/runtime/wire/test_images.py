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


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "HEIF"])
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


RAMP = np.tile(np.arange(256), (16, 1))


@pytest.mark.parametrize(
    ("samples", "format"),
    [
        (np.uint16(29_440 + RAMP), "TIFF"),  # a thermal camera's hundredths of a kelvin
        (np.uint16(RAMP * 16), "PNG"),
        (np.uint16(RAMP * 64), "TIFF"),
        (np.uint16(RAMP * 4), "PPM"),
        (np.int32(RAMP * 8 - 1000), "TIFF"),
        (np.int32(RAMP * 100_000), "TIFF"),
        (np.float32(RAMP / 255), "TIFF"),
        (np.float32(RAMP), "TIFF"),
        (np.float32(RAMP / 100 + 36), "TIFF"),
    ],
)
def test_a_deep_grey_image_is_neither_flat_nor_black(samples, format):
    assert np.abs(decode(saved(Image.fromarray(samples), format))[..., 0] - RAMP).max() <= 1


@pytest.mark.parametrize("suffix", [".png", ".tiff", ".ppm"])
def test_12_bits_in_16_of_colour(suffix):
    colours = np.dstack([RAMP, 255 - RAMP, RAMP // 2])
    data = cv2.imencode(suffix, np.uint16(colours * 16)[..., ::-1])[1].tobytes()
    assert np.abs(decode(data) - colours).max() <= 1


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_an_ordinary_16_bit_file_keeps_its_upper_bits(suffix, channels):
    samples = np.random.default_rng(0).integers(9000, 40_000, (40, 40, channels), np.uint16)
    assert (decode(cv2.imencode(suffix, samples[..., ::-1])[1].tobytes()) == samples >> 8).all()


@pytest.mark.parametrize(
    "samples", [np.uint16(29_440 + RAMP), np.float32(RAMP / 100 + 36)], ids=["uint16", "float"]
)
def test_dead_and_hot_pixels_do_not_flatten_a_thermal_image(samples):
    samples[0, :2] = (0, 65_535) if samples.dtype == np.uint16 else (np.nan, np.inf)
    grey = decode(saved(Image.fromarray(samples), "TIFF"))[..., 0]
    assert grey[0, :2].tolist() == [0, 255] and np.abs(grey[1:] - RAMP[1:]).max() <= 1


@pytest.mark.parametrize(("value", "expected"), [(0.5, 128), (0, 0), (np.nan, 0), (-3, 0), (1e9, 255)])
def test_a_plain_deep_image_stays_plain(value, expected):
    assert (decode(saved(Image.fromarray(np.full((4, 4), value, np.float32)), "TIFF")) == expected).all()


@pytest.mark.parametrize("samples", [np.float32(PHOTO / 255), np.float64(RAMP / 255)])
def test_a_tiff_that_cannot_be_scaled_is_refused_with_the_cure(samples):
    with pytest.raises(BadImage, match="save it with 8 or 16 bits"):
        decode(cv2.imencode(".tiff", samples)[1].tobytes())


@pytest.mark.parametrize("format", ["AVIF", "HEIF"])
def test_a_phones_photograph_is_upright(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = Image.fromarray(np.rot90(PHOTO))
    assert distance(decode(saved(sideways, format, exif=exif.tobytes()), 8), PHOTO) < 6


def test_a_jpeg_of_50_megapixels():
    image = decode(saved(Image.new("L", (8160, 6144), 90), "JPEG"), 168)
    assert image.shape == (768, 1020, 3) and (image == 90).all()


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
