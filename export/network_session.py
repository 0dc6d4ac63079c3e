"""A snapshot's network in onnxruntime. Snapshots that are loaded together share it if they can."""

from collections.abc import Sequence
from weakref import WeakValueDictionary

import numpy as np

from onlearn.export.graph_parts import GraphParts
from onlearn.export.providers import CUDA, providers_for
from onlearn.trainer.network.graphs.sessions import open_session

CPU_BATCH = 4
GPU_BATCHES = (1, 4, 16)  # each new shape is slow once on a GPU, so there are few


class NetworkSession:
    def __init__(self, parts: GraphParts, device: str, spin: bool) -> None:
        self._session = open_session(parts.network, providers_for(device), spin, parts.folder)
        self._outputs = [port.name for port in self._session.get_outputs()]
        self.provider: str = self._session.get_providers()[0]
        self.width: int = self._session.get_outputs()[self._outputs.index("embedding")].shape[1]
        self._padded_sizes = GPU_BATCHES if self.provider == CUDA else ()
        self.best_batch = max(self._padded_sizes, default=CPU_BATCH)
        self._is_warm = False

    def warm_up(self, image_size: int) -> None:
        for size in () if self._is_warm else self._padded_sizes or (1,):
            self.run([np.zeros((image_size, image_size, 3), np.uint8)] * size, {})
        self._is_warm = True

    def run(self, frames: Sequence[np.ndarray], others: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        size = next((size for size in self._padded_sizes if size >= len(frames)), len(frames))
        batch = np.stack([*frames, *[frames[0]] * (size - len(frames))])
        outputs = self._session.run(None, {"image": batch} | others)
        return {name: output[: len(frames)] for name, output in zip(self._outputs, outputs, strict=True)}


_loaded: WeakValueDictionary[object, NetworkSession] = WeakValueDictionary()


def network_session(parts: GraphParts, device: str, spin: bool) -> NetworkSession:
    if (session := _loaded.get(key := (parts.identity, device, spin))) is None:
        session = _loaded[key] = NetworkSession(parts, device, spin)
    return session
