"""Avalanche's experience replay on the same stream, as an outside check. It needs the `peers` extra."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from onlearn.runtime.bench.sweep import MethodSpec
from onlearn.runtime.sources.item import Item
from onlearn.trainer import LearnerSettings, OnlearnError

WIDTH = 400
MOST_CLASSES = 10


class AvalancheReplay:
    """Online: each stream batch is an experience, so that its reservoir is updated as often as ours."""

    def __init__(self, settings: LearnerSettings) -> None:
        try:
            with contextlib.redirect_stderr(None):  # it warns about its own use of itself
                from avalanche.models import SimpleMLP
                from avalanche.training import Naive, ReservoirSamplingBuffer
                from avalanche.training.plugins import EvaluationPlugin, ReplayPlugin
        except ImportError as error:
            raise OnlearnError("Avalanche is not installed: run `pip install '.[peers]'`") from error
        torch.manual_seed(settings.seed)
        self.model = SimpleMLP(MOST_CLASSES, settings.image_size**2, WIDTH, hidden_layers=2, drop_rate=0)
        self.labels: dict[str, int] = {}
        self.buffer = ReservoirSamplingBuffer(settings.memory)
        replay = ReplayPlugin(
            settings.memory, settings.stream_batch, settings.replay_batch, storage_policy=self.buffer
        )
        self.strategy = Naive(
            model=self.model,
            optimizer=torch.optim.Adam(self.model.parameters(), settings.lr),
            criterion=nn.CrossEntropyLoss(),
            train_mb_size=settings.stream_batch,
            plugins=[replay],
            evaluator=EvaluationPlugin(loggers=[]),
        )

    def learn(self, images: Sequence[np.ndarray], items: Sequence[Item]) -> None:
        from avalanche.benchmarks import benchmark_from_datasets
        from avalanche.benchmarks.utils import as_classification_dataset

        targets = [self.labels.setdefault(item.label, len(self.labels)) for item in items]
        tensors: Any = torch.utils.data.TensorDataset(_grey(np.stack(images)), torch.tensor(targets))
        tensors.targets = targets
        with contextlib.redirect_stderr(None):
            benchmark: Any = benchmark_from_datasets(train=[as_classification_dataset(tensors)])
            self.strategy.train(benchmark.train_stream[0])

    def flush(self, ends_task: bool) -> None:
        pass

    @torch.no_grad()
    def predict(self, images: np.ndarray) -> tuple[list[str], np.ndarray]:
        logits, labels = self.model.eval()(_grey(images))[:, : len(self.labels)], list(self.labels)
        return [labels[index] for index in logits.argmax(1)], logits.numpy()

    def has_diverged(self) -> bool:
        return not all(parameter.isfinite().all() for parameter in self.model.parameters())

    def close(self) -> None:
        pass


def _grey(images: np.ndarray) -> Tensor:
    return torch.from_numpy(images.mean(3, np.float32) / 255)


AVALANCHE_ER = MethodSpec("avalanche-er", {"method": "er"}, AvalancheReplay)
