"""The network in service, and how another takes its place."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from onlearn.trainer import guard, scores
from onlearn.trainer.cache import FeatureCache
from onlearn.trainer.consolidation import SLICE
from onlearn.trainer.edition import Edition
from onlearn.trainer.memory import Admission, Memory
from onlearn.trainer.readout import Readout
from onlearn.trainer.samples import Embedded, Sample
from onlearn.trainer.solver import solve
from onlearn.trainer.tensor_files import TensorFiles


@dataclass(frozen=True)
class Model:
    """All that a snapshot holds, with its score on the probes."""

    edition: Edition
    readout: Readout
    labels: list[str]
    results: scores.Results
    samples: int
    """How many samples had been admitted."""


class Published:
    def __init__(self, memory: Memory, cache: FeatureCache, files: TensorFiles) -> None:
        self.memory, self.cache, self.files = memory, cache, files
        self.store, self.settings = memory.store, memory.settings
        self.width = cache.backbone.width
        self.edition = Edition(cache.backbone.embedder(cache.backbone.untrained.tail))
        if saved := files.load("network"):
            self.edition.id = saved.trained
            self.edition.restore(saved.tensors)
        self.store.keep_only_embeddings_of(self.edition.id)
        stored = self.store.embeddings(self.edition.id)
        self.edition.embeddings = {key: rows for key, rows in stored.items() if key in memory.signatures}
        self.scores: dict[str, Any] = self.store.database.note("scores") or {}
        self.refusals = 0
        self._model: Model | None = None
        self._adopted: Model | None = None

    def take_in(self, admission: Admission, changed: list[Sample]) -> dict[int, Embedded]:
        """Embed the samples that are new or have new views, and return the embeddings to be stored."""
        self.edition.forget(admission.losers)
        return self.edition.embed(changed, self.cache)

    @property
    def has_model(self) -> bool:
        return bool(self.memory.reservoir) if self.settings.readout == "solved" else bool(self.edition.head)

    def model(self) -> Model | None:
        """The network in service, with a readout for everything admitted so far."""
        if self._model is None or self._model.samples < self.memory.last_change:
            self.store.save_embeddings(self.edition.id, self._fill_gaps(self.edition))
            self._model = self._build(self.edition)
        return self._model

    def score(self) -> None:
        """Record the model's score unless that is done: a second time, a lucky score would confirm itself."""
        model = self.model()
        if model and model is not self._adopted:
            self.adopt(model)

    def offer(self, edition: Edition) -> str | None:
        """Put a consolidated edition in service unless the guard objects, in which case say why."""
        model = self.candidate(edition)
        reason = self.objection(model) if model else None
        if reason:
            self.refusals += 1
        elif model:
            self.adopt(model)
        return reason

    def candidate(self, edition: Edition) -> Model | None:
        self._fill_gaps(edition)
        return self._build(edition)

    def objection(self, model: Model) -> str | None:
        if not all(np.isfinite(entry.rows).all() for entry in model.edition.embeddings.values()):
            return "its embeddings are not finite"
        # With a trained readout, forgetting is what the user came to see.
        if model.edition.head or not model.results:
            return None
        rivals = {}
        if self.settings.is_pretrained:
            untrained = {key: Embedded(signature[None]) for key, signature in self.memory.signatures.items()}
            members = list(self.memory.reservoir)
            readout = solve([untrained[s.id] for s in members], [s.class_id for s in members], self.width)
            rivals["the untrained backbone"] = scores.score(readout, list(model.results), untrained)
        if current := self.model():
            rivals["the published one"] = current.results
        return guard.objection(model.results, rivals)

    def adopt(self, model: Model, in_same_commit: Callable[[dict[str, Any]], None] | None = None) -> None:
        """Record the model's score and, if its network is new, the network."""
        edition, database = model.edition, self.store.database
        sha256 = None
        if edition is not self.edition:
            sha256 = self.files.write("network", edition.tensors())
            self.store.save_embeddings(edition.id, edition.embeddings)
        with database.transaction():
            if sha256:
                self.files.commit("network", sha256, edition.id)
            report = scores.record(self.store, model.readout.class_ids.tolist(), model.results)
            database.set_note("scores", report)
            if in_same_commit:
                in_same_commit(report)
        self.edition, self._model, self._adopted, self.scores = edition, model, model, report
        if sha256:
            self.refusals = 0
            self.files.sweep()
            self.store.keep_only_embeddings_of(edition.id)

    def _build(self, edition: Edition) -> Model | None:
        readout = edition.head
        members = [sample for sample in self.memory.reservoir if sample.id in edition.embeddings]
        if self.settings.readout == "solved" and members:
            signatures = np.stack([self.memory.signatures[sample.id] for sample in members])
            readout = solve(
                [edition.embeddings[sample.id] for sample in members],
                [sample.class_id for sample in members],
                self.width,
                untrained=signatures if self.settings.is_pretrained and edition.id else None,
                alignment=self.settings.readout_align,
                reject=self.settings.reject,
            )
        if readout is None:
            return None
        labels = self.store.labels()
        results = scores.score(readout, list(self.memory.probes), edition.embeddings)
        return Model(
            edition, readout, [labels[c] for c in readout.class_ids], results, self.store.admitted_through()
        )

    def _fill_gaps(self, edition: Edition) -> dict[int, Embedded]:
        """No class or probe may lack embeddings, as evictions or a damaged network file could leave it."""
        missing: list[Sample] = [probe for probe in self.memory.probes if probe.id not in edition.embeddings]
        if self.settings.readout == "solved":
            for members in self.memory.reservoir.by_class.values():
                if not any(sample.id in edition.embeddings for sample in members):
                    missing += members[-SLICE:]
        made: dict[int, Embedded] = {}
        for start in range(0, len(missing), SLICE):
            made |= edition.embed(missing[start : start + SLICE], self.cache)
        return made
