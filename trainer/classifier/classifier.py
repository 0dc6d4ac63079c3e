"""Where a network's readout comes from."""

from collections.abc import Collection
from typing import ClassVar, Protocol

from torch import Tensor

from onlearn.trainer.classifier.lda import solve
from onlearn.trainer.classifier.readout import Readout
from onlearn.trainer.classifier.statistics import Member, Statistics
from onlearn.trainer.settings import LearnerSettings


class Classifier(Protocol):
    follows_memory: ClassVar[bool]
    """Whether a sample changes the readout as soon as it is embedded, with no gradient step."""

    def put(self, sample_id: int, member: Member) -> None: ...

    def remove(self, sample_id: int) -> None: ...

    def class_ids(self) -> Collection[int]: ...

    def readout(self, class_ids: Collection[int]) -> Readout | None:
        """For those of these classes that it knows, if any."""

    def tensors(self) -> dict[str, Tensor]:
        """What cannot be made again from the embeddings."""


class SolvedClassifier:
    """The product's own: linear discriminant analysis of the memory's embeddings."""

    follows_memory: ClassVar[bool] = True

    def __init__(self, trained_width: int, settings: LearnerSettings) -> None:
        self.statistics, self._settings = Statistics(trained_width), settings

    def put(self, sample_id: int, member: Member) -> None:
        self.statistics.put(sample_id, member)

    def remove(self, sample_id: int) -> None:
        self.statistics.remove(sample_id)

    def class_ids(self) -> Collection[int]:
        self.statistics.settle()
        return self.statistics.classes.keys()

    def readout(self, class_ids: Collection[int]) -> Readout | None:
        if not self.statistics.members:
            return None
        return solve(self.statistics, self._settings.readout_align, self._settings.reject)

    def tensors(self) -> dict[str, Tensor]:
        return {}
