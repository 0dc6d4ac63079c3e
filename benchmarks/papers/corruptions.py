"""Ten corruptions at five severities, in the manner of CIFAR-100-C (Hendrycks and Dietterich, 2019).

They stand in for it where it is not at hand. Their strengths are this project's own.
"""

from collections.abc import Callable

import cv2
import numpy as np

SEVERITIES = range(1, 6)

Corruption = Callable[[np.ndarray, float, np.random.Generator], np.ndarray]
"""Of an image from 0 to 1, with a strength from 0 to 1."""


def _impulses(image: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    return np.where(rng.random(image.shape) < 0.08 * strength, rng.integers(2, size=image.shape), image)


def _motion(image: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    length = 1 + round(strength * image.shape[1] / 5)
    return cv2.blur(image, (length, 1) if rng.random() < 0.5 else (1, length))


def _fog(image: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    density = 0.8 * strength * cv2.resize(rng.random((4, 4)), image.shape[1::-1])[..., None]
    return image + density * (0.9 - image)


def _pixelated(image: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    small = cv2.resize(
        image, None, fx=1 - 0.6 * strength, fy=1 - 0.6 * strength, interpolation=cv2.INTER_AREA
    )
    return cv2.resize(small, image.shape[1::-1], interpolation=cv2.INTER_NEAREST)


def _jpeg(image: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    quality = [cv2.IMWRITE_JPEG_QUALITY, round(70 - 60 * strength)]
    data = cv2.imencode(".jpg", (255 * image).round().astype(np.uint8), quality)[1]
    return np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR)) / 255


CORRUPTIONS: dict[str, Corruption] = {
    "noise": lambda image, strength, rng: image + rng.normal(0, 0.12 * strength, image.shape),
    "impulses": _impulses,
    "blur": lambda image, strength, _: cv2.GaussianBlur(
        image, (0, 0), (0.3 + strength) * image.shape[0] / 32
    ),
    "motion": _motion,
    "fog": _fog,
    "brightness": lambda image, strength, _: image + 0.35 * strength,
    "contrast": lambda image, strength, _: image + 0.8 * strength * (image.mean((0, 1)) - image),
    "saturation": lambda image, strength, _: image + 2 * strength * (image - image.mean(2, keepdims=True)),
    "pixelation": _pixelated,
    "jpeg": _jpeg,
}


def corrupted(image: np.ndarray, name: str, severity: int, rng: np.random.Generator) -> np.ndarray:
    changed = CORRUPTIONS[name](image / 255, severity / max(SEVERITIES), rng)
    return (255 * changed.clip(0, 1)).round().astype(np.uint8)
