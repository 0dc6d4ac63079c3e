"""Where the object is, for the stored samples whose scene repeats."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from onlearn.trainer.network.device import upload
from onlearn.trainer.samples import Sample
from onlearn.trainer.storage.store import Store
from onlearn.trainer.views import masks
from onlearn.trainer.views.registration import Still, register

LEAST_FRAMES = 4
OBJECT_AREA = (0.01, 0.7)
EMPTY_SCENE_EVERY = 5


@dataclass(frozen=True)
class Mask:
    bits: bytes
    rim: np.ndarray
    shows_empty: bool
    """Whether this sample, with its object erased, is an example of an empty scene."""

    @property
    def mask(self) -> np.ndarray:
        return unpacked(self.bits)


def unpacked(bits: bytes) -> np.ndarray:
    return np.unpackbits(np.frombuffer(bits, np.uint8)).reshape(masks.SIDE, masks.SIDE)


@dataclass(frozen=True)
class Shot:
    """Frames of one class in one scene."""

    samples: list[Sample]
    frames: list[Still]
    transforms: np.ndarray


def latest_shot(recent: Sequence[Sample], store: Store) -> Shot | None:
    """Those of a class's recent samples that share the newest one's scene, if there are enough."""
    if len(recent) < LEAST_FRAMES:
        return None
    samples, frames, transforms, misses = [recent[-1]], [Still(store.image(recent[-1]))], [np.eye(2, 3)], 0
    for sample in recent[-2::-1]:
        frame = Still(store.image(sample))
        transform = register(frames[0], frame)
        if transform is not None:
            samples.append(sample)
            frames.append(frame)
            transforms.append(transform)
        elif (misses := misses + 1) >= len(samples) + 2:  # photographs leave here, after three tries
            break
    return Shot(samples, frames, np.stack(transforms)) if len(samples) >= LEAST_FRAMES else None


class StoredMasks(dict[int, Mask]):
    """By sample id."""

    def __init__(self, store: Store) -> None:
        self.database = store.database
        sql = "SELECT outlines.* FROM outlines JOIN samples ON sample = id WHERE released IS NULL"
        for sample, bits, rim, shows_empty in self.database.rows(sql):
            self[sample] = Mask(bits, np.frombuffer(rim, np.uint8).reshape(-1, 3), bool(shows_empty))

    def find(self, shot: Shot, patches: Tensor | None, device: torch.device) -> list[Sample]:
        """Give an outline to the shot's frames that lack one, and return those that got one."""
        images = upload(np.stack([frame.image for frame in shot.frames]), device)
        found = masks.find_objects(images, upload(shot.transforms, device), patches).cpu().numpy()
        masked: list[Sample] = []
        for sample, frame, mask in zip(shot.samples, shot.frames, found, strict=True):
            if sample.id not in self and OBJECT_AREA[0] < mask.mean() < OBJECT_AREA[1]:
                outlines = [self[other.id] for other in shot.samples if other.id in self]
                empty_scenes = sum(outline.shows_empty for outline in outlines)
                shows_empty = empty_scenes * EMPTY_SCENE_EVERY <= len(outlines)
                self[sample.id] = Mask(np.packbits(mask).tobytes(), frame.rim, shows_empty)
                masked.append(sample)
        return masked

    def save(self, samples: Iterable[Sample]) -> None:
        outlines = {sample.id: self[sample.id] for sample in samples if sample.id in self}
        self.database.each(
            "INSERT OR IGNORE INTO outlines VALUES (?, ?, ?, ?)",
            [
                (key, outline.bits, outline.rim.tobytes(), outline.shows_empty)
                for key, outline in outlines.items()
            ],
        )

    def forget(self, samples: Iterable[Sample]) -> None:
        for sample in samples:
            self.pop(sample.id, None)
