"""What a run asks of a method, and the product's own learner as one."""

import logging
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from onlearn.runtime.sources.item import Item
from onlearn.trainer import Learner, OnlearnError

log = logging.getLogger(__name__)


class Student(Protocol):
    def study(self, images: Sequence[np.ndarray], items: Sequence[Item]) -> None:
        """One stream batch. The last of a task may be short."""

    def catch_up(self, ends_task: bool) -> None:
        """Before a test."""

    def examine(self, images: np.ndarray) -> tuple[list[str], np.ndarray]:
        """The labels, with no rejection, and the embeddings of images at the working size."""

    def has_diverged(self) -> bool:
        """Whether any step was not finite, or any test was not of the newest network."""

    def close(self) -> None: ...


class OwnLearner(Learner):
    """It is told of no task's end: it only puts its newest network in service."""

    _was_held_back = False

    def study(self, images: Sequence[np.ndarray], items: Sequence[Item]) -> None:
        with self._state.database.transaction():
            for image, item in zip(images, items, strict=True):
                self.learn(image, item.label, item.domain)

    def catch_up(self, ends_task: bool) -> None:
        if refusal := self.flush():
            self._was_held_back = True
            log.warning("an earlier network is tested, since the newest was held back: %s", refusal)

    def examine(self, images: np.ndarray) -> tuple[list[str], np.ndarray]:
        model = self._stages.published.model()
        if model is None:
            raise OnlearnError("training gave no network that can be tested: lower --lr")
        embeddings = self._stages.backbone.embed_images(model.edition.embedder, images)
        return [model.labels[index] for index in model.readout.logits(embeddings).argmax(1)], embeddings

    def has_diverged(self) -> bool:
        return self._was_held_back or self._stages.discarded_steps > 0
