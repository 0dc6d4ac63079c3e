"""A snapshot loaded in onnxruntime."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from onlearn.export.layout import FORMAT, METADATA_KEY
from onlearn.export.providers import providers_for
from onlearn.trainer import pixels
from onlearn.trainer.errors import OnlearnError
from onlearn.trainer.prediction import Prediction


class Outputs(NamedTuple):
    probabilities: np.ndarray
    embedding: np.ndarray
    known: np.ndarray


class Snapshot:
    def __init__(self, path: Path, device: str = "cpu") -> None:
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # it costs half a core
        options.log_severity_level = 4  # failures are raised, and need not be printed too
        providers = providers_for(device)
        try:
            self._session = onnxruntime.InferenceSession(path, options, providers, enable_fallback=False)
        except Exception as error:  # onnxruntime's errors share no other base class
            cause = _one_line(error)
            raise OnlearnError(
                f"cannot load {path} ({cause}): it must be whole and beside its weights"
            ) from error
        text = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
        if text is None:
            raise OnlearnError(f"{path} was not made by onlearn: give a snapshot")
        self.metadata: dict[str, Any] = json.loads(text)
        if self.metadata["format"] > FORMAT:
            raise OnlearnError(
                f"{path} has format {self.metadata['format']}, newer than {FORMAT}: upgrade onlearn"
            )
        self.path = path
        self.number: int = self.metadata["snapshot"]
        self.labels: list[str] = self.metadata["labels"]
        self.image_size: int = self.metadata["image_size"]
        self.provider: str = self._session.get_providers()[0]

    def run(self, images: Sequence[np.ndarray]) -> Outputs:
        """`images` are RGB, of any size."""
        batch = np.stack([pixels.resize(image, self.image_size) for image in images])
        try:
            return Outputs(*self._session.run(list(Outputs._fields), {"image": batch}))
        except Exception as error:
            raise OnlearnError(f"cannot run {self.path} ({_one_line(error)}): try --device cpu") from error

    def predict(self, image: np.ndarray, top: int) -> Prediction:
        outputs = self.run([image])
        return Prediction.ranked(self.labels, outputs.probabilities[0], outputs.known[0], top, self.number)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
