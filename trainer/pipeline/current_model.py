"""The network in service, and how another takes its place."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from onlearn.trainer.classifier import guard, scores
from onlearn.trainer.classifier.lda import solve
from onlearn.trainer.classifier.readout import Readout
from onlearn.trainer.classifier.statistics import Member, Moments
from onlearn.trainer.memory.memory import Memory
from onlearn.trainer.pipeline.consolidate import SLICE
from onlearn.trainer.pipeline.network_version import Edition
from onlearn.trainer.samples import Embedded, Sample
from onlearn.trainer.storage.tensor_files import TensorFiles
from onlearn.trainer.views.feature_cache import FeatureCache


@dataclass(frozen=True)
class Model:
    """All that a snapshot holds."""

    edition: Edition
    readout: Readout
    labels: list[str]
    samples: int
    """How many samples had been admitted."""
    revision: int
    """That of the memory."""

    @cached_property
    def results(self) -> scores.Results:
        """Its score on the probes. Ask before the memory changes."""
        return scores.score(self.readout, list(self.edition.memory.probes), self.edition.embeddings)


class Published:
    def __init__(self, memory: Memory, cache: FeatureCache, files: TensorFiles) -> None:
        self.memory, self.cache, self.files = memory, cache, files
        self.store, self.settings = memory.store, memory.settings
        self.edition = Edition(cache.backbone.embedder(cache.backbone.untrained.tail), memory, cache)
        if saved := files.load("network"):
            self.edition.id = saved.trained
            self.edition.restore(saved.tensors)
        self.store.keep_only_embeddings_of(self.edition.id)
        stored = self.store.embeddings(self.edition.id)
        for sample in (*memory.reservoir, *memory.probes):
            if sample.id in stored:
                self.edition.put(sample, stored[sample.id])
        self.scores: dict[str, Any] = self.store.database.note("scores") or {}
        self.refusals = 0
        self._model: Model | None = None
        self._scored: Model | None = None

    @property
    def has_model(self) -> bool:
        if self.settings.readout == "solved" or not self.memory.reservoir:
            return bool(self.memory.reservoir)
        return bool(self.edition.head and self.edition.head.only(self.store.labels()))

    def model(self) -> Model | None:
        """The network in service, with a readout for everything admitted so far."""
        if self._model is None or self._model.revision != self.memory.revision:
            self.store.save_embeddings(self.edition.id, self._fill_gaps(self.edition))
            self._model = self._build(self.edition)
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

    def offer(self, edition: Edition) -> str | None:
        """Put a consolidated edition in service unless the guard objects, in which case say why."""
        model = self.candidate(edition)
        reason = self.objection(model) if model else None
        if reason:
            self.refusals += 1
        elif model:
            self.adopt(model)
            self.record(model)
        return reason

    def candidate(self, edition: Edition) -> Model | None:
        self._fill_gaps(edition)
        return self._build(edition)

    def objection(self, model: Model) -> str | None:
        if not all(np.isfinite(entry.rows).all() for entry in model.edition.embeddings.values()):
            return "its embeddings are not finite"
        # With a trained readout, forgetting is what the user came to see.
        if model.edition.head:
            return None
        if (reason := self._collapse(model.edition)) or not model.results:
            return reason
        rivals = {}
        if self.settings.is_pretrained:
            untrained = {key: Embedded(self.memory.signatures[key][None]) for key in model.edition.embeddings}
            moments = Moments(self.cache.backbone.width)
            for key, member in model.edition.moments.members.items():
                moments.put(key, Member(member.class_id, untrained[key]))
            rivals["the untrained backbone"] = scores.score(solve(moments), list(model.results), untrained)
        if current := self.model():
            rivals["the published one"] = current.results
        return guard.objection(model.results, rivals)

    def _collapse(self, edition: Edition) -> str | None:
        members, width = edition.moments.members, self.cache.backbone.width
        keys = [key for key in members if key in self.edition.embeddings]
        if len({members[key].class_id for key in keys}) < 2:
            return None
        candidate, published = (
            np.stack([source.embeddings[key].rows[0, :width] for key in keys])
            for source in (edition, self.edition)
        )
        rivals = {"the published one": published}
        if self.settings.is_pretrained:
            rivals["the untrained backbone"] = np.stack([self.memory.signatures[key] for key in keys])
        return guard.collapse(candidate, rivals)

    def adopt(self, model: Model, in_same_commit: Callable[[], None] | None = None) -> None:
        """Put the model in service and, if its network is new, store the network."""
        edition, sha256 = model.edition, None
        if edition is not self.edition:
            sha256 = self.files.write("network", edition.tensors())
            self.store.save_embeddings(edition.id, edition.embeddings)
        with self.store.database.transaction():
            if sha256:
                self.files.commit("network", sha256, edition.id)
            if in_same_commit:
                in_same_commit()
        self.edition, self._model = edition, model
        if sha256:
            self.refusals = 0
            self.files.sweep()
            self.store.keep_only_embeddings_of(edition.id)

    def _build(self, edition: Edition) -> Model | None:
        labels = self.store.labels()
        readout = edition.head.only(labels) if edition.head and self.memory.reservoir else None
        if self.settings.readout == "solved" and edition.moments.members:
            readout = solve(edition.moments, self.settings.readout_align, self.settings.reject)
        if readout is None:
            return None
        names = [labels[class_id] for class_id in readout.class_ids]
        return Model(edition, readout, names, self.store.admitted_count(), self.memory.revision)

    def _fill_gaps(self, edition: Edition) -> dict[int, Embedded]:
        """No class or probe may lack embeddings, as evictions or a damaged network file could leave it."""
        missing: list[Sample] = [probe for probe in self.memory.probes if probe.id not in edition.embeddings]
        if self.settings.readout == "solved":
            edition.moments.settle()
            for class_id, members in self.memory.reservoir.by_class.items():
                if class_id not in edition.moments.classes:
                    missing += members[-SLICE:]
        made: dict[int, Embedded] = {}
        for start in range(0, len(missing), SLICE):
            made |= edition.embed(missing[start : start + SLICE])
        return made
