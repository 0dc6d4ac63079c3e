"""Learning in one process, with no daemon."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self, overload

import numpy as np

from onlearn.trainer import pixels
from onlearn.trainer.errors import OnlearnError
from onlearn.trainer.finding.finder import MARGIN_SCALE, NOTHING_FINDABLE
from onlearn.trainer.pipeline.driver import Driver
from onlearn.trainer.pipeline.model import Model
from onlearn.trainer.pipeline.progress import status
from onlearn.trainer.pipeline.stages import Stages
from onlearn.trainer.prediction import Detections, Prediction
from onlearn.trainer.samples import (
    Boxes,
    Role,
    check_label,
    clean_boxes,
    clean_domain,
    clean_name,
    clean_role,
    crop_within,
)
from onlearn.trainer.settings import LearnerSettings
from onlearn.trainer.storage.arrivals import Teaching
from onlearn.trainer.storage.state_folder import FirstUse, StateFolder

CHECKPOINT_EVERY = 2000  # samples; evicted ones stay on disk until checkpoints have passed them


class Learner:
    """Learns image classes one sample at a time. A seed and a sequence of calls fix the result.

    With a `folder` it resumes what is there, and `onlearn run` can take the folder over later.
    Images are uint8 arrays, `[height, width, 3]` in RGB or `[height, width]`.
    """

    def __init__(self, settings: LearnerSettings | None = None, folder: Path | str | None = None) -> None:
        given = settings or LearnerSettings()
        with ExitStack() as on_failure:
            if folder is not None:
                on_failure.callback(FirstUse(Path(folder)).undo)
            self._state = on_failure.enter_context(closing(StateFolder(folder, check=given.resumed_from)))
            self._stages = Stages.open(given, self._state.store)
            on_failure.pop_all()
        self.settings, self._driver = self._stages.settings, Driver(self._stages)

    @overload
    def learn(self, image: np.ndarray, *, boxes: Boxes, **options: Any) -> list[int]: ...

    @overload
    def learn(
        self,
        image: np.ndarray,
        label: str | int | None = None,
        domain: str | int | None = None,
        **options: Any,
    ) -> int: ...

    def learn(  # type: ignore[misc]
        self,
        image: np.ndarray,
        label: str | int | None = None,
        domain: str | int | None = None,
        *,
        unknown: bool = False,
        boxes: Boxes | None = None,
        complete: bool = False,
        role: Role | None = None,
        keep: bool = False,
    ) -> int | list[int]:
        """Store a sample and return its id. Each full stream batch is trained on.

        With `unknown` and no label, the image is an example of what must be answered "unknown".
        With `boxes` and no label, each box is a sample, and their ids are returned.
        """
        cleaned = None if boxes is None else clean_boxes(boxes)
        check_label(label, unknown, cleaned, complete)
        name = None if label is None else clean_name(label, "label")
        teaching = Teaching(name, clean_domain(domain), clean_role(role), keep, cleaned, complete)
        stages, store = self._stages, self._state.store
        teaching.require_support(self.settings, stages.backbone.can_find)
        store.check_limits(teaching.labels, teaching.domain)
        ids = store.accept(teaching.arrivals(pixels.as_rgb(image), None, self.settings))
        if ids[-1] - store.admitted_through() >= self.settings.stream_batch:
            while stages.admit():
                pass
            while stages.train(partial=False):
                pass
            stages.checkpoint(CHECKPOINT_EVERY)
        return teaching.ids(ids[0])

    def flush(self) -> str | None:
        """Train on all that is left and put the trained network in service.

        Return None or, if the guard kept the earlier network, its reason.
        """
        return self._driver.finish()

    def predict(self, image: np.ndarray, top: int = 5) -> Prediction:
        """Ask the network in service, which knows every class so far even before a flush."""
        if top < 1:
            raise ValueError("top must be at least 1")
        model = self._model()
        embedding = self._embed(model, [pixels.as_rgb(image)])
        [probabilities], [margin] = model.readout.probabilities(embedding), model.readout.margins(embedding)
        return Prediction.ranked(model.labels, probabilities, margin >= 0, top)

    def find(
        self, image: np.ndarray, min_confidence: float | None = None, *, crop: Sequence[int] | None = None
    ) -> Detections:
        """The taught things in the image, or in its `crop`. Boxes are in pixels of the whole image."""
        if min_confidence is not None and not (
            isinstance(min_confidence, int | float) and 0 <= min_confidence <= 1
        ):
            raise ValueError("min_confidence must be a number from 0 to 1")
        image, model = pixels.as_rgb(image), self._model()
        if model.finder is None:
            raise OnlearnError(NOTHING_FINDABLE)
        objects = model.finder.find(
            image,
            None if crop is None else crop_within(crop, image.shape[1], image.shape[0]),
            self._stages.current.lessons.source.frame_pass.locate,
            lambda crops: model.readout.probabilities(self._embed(model, crops), MARGIN_SCALE),
            model.labels,
            min_confidence,
        )
        return Detections(objects)

    def _model(self) -> Model:
        while self._stages.admit():
            pass
        if (model := self._stages.recovering(self._driver.model)) is None:
            raise OnlearnError("there is no model yet: teach something, and with a trained readout flush it")
        return model

    def _embed(self, model: Model, images: list[np.ndarray]) -> np.ndarray:
        squares = np.stack([pixels.resize(image, self.settings.image_size) for image in images])
        return self._stages.backbone.embed_images(model.embedder, squares)

    def status(self) -> dict[str, Any]:
        """`accepted`, `backlog`, `quarantined`, `discarded_steps` and `classes`, as the daemon gives them."""
        return status(self._state.store, self._stages.trained, self._stages.discarded_steps)

    def close(self) -> None:
        """Save the training state and release the folder."""
        with closing(self._state):
            self._stages.checkpoint()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
