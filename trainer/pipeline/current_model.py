"""The network in service, and how another takes its place."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from onlearn.trainer.classifier import guard, scores
from onlearn.trainer.classifier.lda import solve
from onlearn.trainer.classifier.readout import Readout
from onlearn.trainer.classifier.statistics import Member, Statistics
from onlearn.trainer.memory.memory import Memory
from onlearn.trainer.pipeline.consolidate import SLICE
from onlearn.trainer.pipeline.network_version import NetworkVersion
from onlearn.trainer.samples import Embedded, Sample
from onlearn.trainer.storage.tensor_files import TensorFiles
from onlearn.trainer.views.feature_cache import FeatureCache


@dataclass(frozen=True)
class Model:
    """All that a snapshot holds."""

    version: NetworkVersion
    readout: Readout
    labels: list[str]
    samples: int
    """How many samples had been admitted."""
    revision: int
    """That of the memory."""

    @cached_property
    def results(self) -> scores.Results:
        """Its score on the probes. Ask before the memory changes."""
        return scores.score(self.readout, list(self.version.memory.probes), self.version.embeddings)


class CurrentModel:
    def __init__(self, memory: Memory, cache: FeatureCache, files: TensorFiles) -> None:
        self.memory, self.cache, self.files = memory, cache, files
        self.store, self.settings = memory.store, memory.settings
        self.version = NetworkVersion(cache.backbone.embedder(cache.backbone.untrained.tail), memory, cache)
        if saved := files.load("network"):
            self.version.id = saved.trained
            self.version.restore(saved.tensors)
        self.store.keep_only_embeddings_of(self.version.id)
        stored = self.store.embeddings(self.version.id)
        for sample in (*memory.reservoir, *memory.probes):
            if sample.id in stored:
                self.version.put(sample, stored[sample.id])
        self.scores: dict[str, Any] = self.store.database.note("scores") or {}
        self.refusals = 0
        self._model: Model | None = None
        self._scored: Model | None = None

    @property
    def has_model(self) -> bool:
        if self.settings.readout == "solved" or not self.memory.reservoir:
            return bool(self.memory.reservoir)
        return bool(self.version.head and self.version.head.only(self.store.labels()))

    def model(self) -> Model | None:
        """The network in service, with a readout for everything admitted so far."""
        if self._model is None or self._model.revision != self.memory.revision:
            self.store.save_embeddings(self.version.id, self._fill_gaps(self.version))
            self._model = self._build(self.version)
        return self._model

    def score(self) -> None:
        """Record the model's score unless that is done: a second time, a lucky score would confirm itself."""
        model = self.model()
        if model and model is not self._scored:
            self.record(model)

    def record(self, model: Model, in_same_commit: Callable[[dict[str, Any]], None] | None = None) -> None:
        results, database = model.results, self.store.database  # not while intake waits for the database
        with database.transaction():
            report = scores.record(self.store, model.readout.class_ids.tolist(), results)
            database.set_note("scores", report)
            if in_same_commit:
                in_same_commit(report)
        self._scored, self.scores = model, report

    def offer(self, version: NetworkVersion) -> str | None:
        """Put a consolidated version in service unless the guard objects, in which case say why."""
        model = self.candidate(version)
        reason = self.refusal_reason(model) if model else None
        if reason:
            self.refusals += 1
        elif model:
            self.adopt(model)
            self.record(model)
        return reason

    def candidate(self, version: NetworkVersion) -> Model | None:
        self._fill_gaps(version)
        return self._build(version)

    def refusal_reason(self, model: Model) -> str | None:
        if not all(np.isfinite(entry.rows).all() for entry in model.version.embeddings.values()):
            return "its embeddings are not finite"
        # With a trained readout, forgetting is what the user came to see.
        if model.version.head:
            return None
        if (reason := self._collapse(model.version)) or not model.results:
            return reason
        rivals = {}
        if self.settings.is_pretrained:
            untrained = {key: Embedded(self.memory.signatures[key][None]) for key in model.version.embeddings}
            statistics = Statistics(self.cache.backbone.width)
            for key, member in model.version.statistics.members.items():
                statistics.put(key, Member(member.class_id, untrained[key]))
            rivals["the untrained backbone"] = scores.score(solve(statistics), list(model.results), untrained)
        if current := self.model():
            rivals["the published one"] = current.results
        return guard.refusal_reason(model.results, rivals)

    def _collapse(self, version: NetworkVersion) -> str | None:
        members, width = version.statistics.members, self.cache.backbone.width
        keys = [key for key in members if key in self.version.embeddings]
        if len({members[key].class_id for key in keys}) < 2:
            return None
        candidate, published = (
            np.stack([source.embeddings[key].rows[0, :width] for key in keys])
            for source in (version, self.version)
        )
        rivals = {"the published one": published}
        if self.settings.is_pretrained:
            rivals["the untrained backbone"] = np.stack([self.memory.signatures[key] for key in keys])
        return guard.collapse(candidate, rivals)

    def adopt(self, model: Model, in_same_commit: Callable[[], None] | None = None) -> None:
        """Put the model in service and, if its network is new, store the network."""
        version, sha256 = model.version, None
        if version is not self.version:
            sha256 = self.files.write("network", version.tensors())
            self.store.save_embeddings(version.id, version.embeddings)
        with self.store.database.transaction():
            if sha256:
                self.files.commit("network", sha256, version.id)
            if in_same_commit:
                in_same_commit()
        self.version, self._model = version, model
        if sha256:
            self.refusals = 0
            self.files.sweep()
            self.store.keep_only_embeddings_of(version.id)

    def _build(self, version: NetworkVersion) -> Model | None:
        labels = self.store.labels()
        readout = version.head.only(labels) if version.head and self.memory.reservoir else None
        if self.settings.readout == "solved" and version.statistics.members:
            readout = solve(version.statistics, self.settings.readout_align, self.settings.reject)
        if readout is None:
            return None
        names = [labels[class_id] for class_id in readout.class_ids]
        return Model(version, readout, names, self.store.admitted_count(), self.memory.revision)

    def _fill_gaps(self, version: NetworkVersion) -> dict[int, Embedded]:
        """No class or probe may lack embeddings, as evictions or a damaged network file could leave it."""
        missing: list[Sample] = [probe for probe in self.memory.probes if probe.id not in version.embeddings]
        if self.settings.readout == "solved":
            version.statistics.settle()
            for class_id, members in self.memory.reservoir.by_class.items():
                if class_id not in version.statistics.classes:
                    missing += members[-SLICE:]
        made: dict[int, Embedded] = {}
        for start in range(0, len(missing), SLICE):
            made |= version.embed(missing[start : start + SLICE])
        return made
