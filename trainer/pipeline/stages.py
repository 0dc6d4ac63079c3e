"""Admit, train and consolidate. Each call does one short slice, and the caller decides the order."""

import copy
import functools
import logging
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import torch

from onlearn.trainer.classifier.readout import Readout
from onlearn.trainer.errors import OnlearnError, UnusableSample, explaining_storage
from onlearn.trainer.memory.memory import Memory
from onlearn.trainer.network.backbone import load_backbone
from onlearn.trainer.network.device import GPU_ROWS, choose_device
from onlearn.trainer.paper.batches import PaperBatches
from onlearn.trainer.pipeline.admit import AdmitStage
from onlearn.trainer.pipeline.consolidate import SLICE, Consolidation
from onlearn.trainer.pipeline.crash_tracker import CrashTracker
from onlearn.trainer.pipeline.current_model import CurrentModel
from onlearn.trainer.pipeline.network_version import NetworkVersion
from onlearn.trainer.samples import Sample
from onlearn.trainer.seeds import Purpose, generator
from onlearn.trainer.settings import LearnerSettings
from onlearn.trainer.storage.corrections import Corrected, quarantine
from onlearn.trainer.storage.state_folder import StateFolder
from onlearn.trainer.storage.store import Store
from onlearn.trainer.storage.tensor_files import TensorFiles
from onlearn.trainer.training.replay_batches import ReplayBatches
from onlearn.trainer.training.step import Training
from onlearn.trainer.views.feature_cache import FeatureCache
from onlearn.trainer.views.object_views import ObjectViews

log = logging.getLogger(__name__)

REFUSALS_BEFORE_RESTART = 3

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _recovering(
    stage: Callable[Concatenate["Stages", Arguments], Result],
) -> Callable[Concatenate["Stages", Arguments], Result]:
    @functools.wraps(stage)
    def attempt(self: "Stages", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return self.recovering(lambda: stage(self, *args, **kwargs))

    return attempt


class Stages:
    def __init__(self, settings: LearnerSettings, state: StateFolder) -> None:
        self.settings = settings = settings.resumed_from(state.database.note("learner"))
        self.store = Store(state.database)
        self.files = TensorFiles(state.folder, state.database)
        self.training: Training | None = None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            self.backbone = load_backbone(settings, choose_device(settings.device), self.files)
            if settings.train_blocks != 0:
                tail = copy.deepcopy(self.backbone.untrained.tail)
                self.training = Training(tail, self.backbone.width, settings, self.backbone.bfloat16)
        state.database.set_note("learner", settings.model_dump())

        self.memory = Memory(self.store, settings)
        self.cache = FeatureCache(self.store, self.backbone, ObjectViews(self.memory, self.backbone))
        self.published = CurrentModel(self.memory, self.cache, self.files)
        self.feed: ReplayBatches | PaperBatches = ReplayBatches(self.cache)
        if self.training and settings.views == "paper":
            self.feed = PaperBatches(self.store.images, self.backbone, self.training)

        self.trained = 0
        """Every sample up to this id has been trained on, or set aside."""
        self._stepped = 0  # the last sample that took a step: near copies and probes take none
        self._restore()
        self.crashes = CrashTracker(state.folder, state.database)
        self.admit_stage = AdmitStage(self.published, self.crashes, self.trained)
        self.checkpointed, self._checkpointed_step = self.trained, self._stepped
        self._frozen_at = self.published.version.id
        self.consolidated = self._frozen_at if self._stepped > self._frozen_at else self.trained
        """The last sample that a finished consolidation covered."""
        self._consolidation: Consolidation | None = None
        self._consolidating_through = 0
        self.discarded_steps = 0
        """Those that were not finite, since the start, as of the last consolidation."""
        if self.crashes.culprit:
            self._quarantine(self.crashes.culprit, "crashed the learner again and again")

    def _restore(self) -> None:
        saved = self.files.load("checkpoint")
        if saved:
            self._advance(saved.trained)
            self._stepped = int(saved.tensors["stepped"])
        if self.training and saved:
            self.training.restore(saved.tensors)
        elif self.training:  # if both checkpoints are lost, the published tail is the best there is
            self.training.restart_from(self.published.version.embedder.tail)
        self._forget_dead_classes()

    def recovering(self, work: Callable[[], Result]) -> Result:
        """Do it again, without a sample that cannot be used or with less of the GPU's memory."""
        while True:
            try:
                return work()
            except UnusableSample as error:
                self._quarantine(error.sample_id, error.reason)
                continue
            except torch.OutOfMemoryError as error:
                if not self.cache.budget and self.backbone.chunk <= GPU_ROWS:
                    raise OnlearnError(
                        "the GPU has no memory for one step: lower --replay-batch, or use --device cpu"
                    ) from error
            self.cache.shrink()  # only here, where the failed attempt's tensors have been let go
            self.backbone.chunk = max(self.backbone.chunk // 2, GPU_ROWS)
            torch.cuda.empty_cache()
            log.warning("the GPU ran out of memory, so the cache is now %d MB", self.cache.budget // 10**6)

    def _quarantine(self, sample_id: int, reason: str) -> None:
        self.correct(lambda: quarantine(self.store.database, sample_id))
        log.error(
            "sample %d %s, so it is quarantined: see `onlearn samples --quarantined`", sample_id, reason
        )

    @_recovering
    def admit(self) -> bool:
        """Do a slice of admission. Return whether there was any to do."""
        changes = self.admit_stage.advance()
        if changes and self._consolidation:
            self._consolidation.take_in(*changes)
        return changes is not None

    def can_train(self, partial: bool) -> bool:
        return self._next_batch(partial) is not None

    @_recovering
    def train(self, partial: bool) -> bool:
        """Train on the next stream batch, a full one unless `partial`. Return whether there was one."""
        upcoming = self._next_batch(partial)
        if upcoming is None:
            return False
        stream, through = upcoming
        if self.training and stream:
            memory = self.memory.as_before(stream[0].id)
            rng = generator(self.settings.seed, Purpose.STEP, stream[0].id)
            with self.crashes.watching("train", [sample.id for sample in stream]):
                for _ in range(self.settings.inner_steps):
                    self.training.step(self.feed.batch(stream, memory, rng))
            self._stepped = stream[-1].id
        self._advance(through)
        return True

    def _next_batch(self, partial: bool) -> tuple[list[Sample], int] | None:
        """The samples to train on, and the id that training has then reached."""
        admitted = self.admit_stage.finished_through()
        stream = self.store.to_train(self.trained, admitted, self.settings.stream_batch)
        narrowed = self.crashes.narrowed("train", stream)
        if len(narrowed) < len(stream) or len(stream) == self.settings.stream_batch:
            return narrowed, narrowed[-1].id
        return (stream, admitted) if admitted > self.trained and (partial or not stream) else None

    def _advance(self, trained: int) -> None:
        self.trained = self.cache.trained = trained
        self.cache.discard(self.memory.let_go(trained))

    @property
    def is_consolidating(self) -> bool:
        return self._consolidation is not None

    @property
    def needs_consolidation(self) -> bool:
        return self.is_consolidating or self.trained > self.consolidated

    def _not_embedded(self) -> list[Sample]:
        return [
            sample for sample in self.memory.reservoir if sample.id not in self.published.version.embeddings
        ]

    @_recovering
    def consolidate(self) -> NetworkVersion | None:
        """Embed a slice of the memory with a copy of the working tail. The last slice returns the result."""
        if self._consolidation is None:
            if self.training and self.published.refusals >= REFUSALS_BEFORE_RESTART:
                self.training.restart_from(self.published.version.embedder.tail)
                self.published.refusals = 0
            self._count_discarded_steps()
            self.checkpoint()
            # With no steps, as after a rebuild, the memory may still have to be embedded.
            if self.training is None and (missing := self._not_embedded()):
                version = self.published.version
                self.store.save_embeddings(version.id, version.embed(missing[:SLICE]))
                self.memory.revision += 1
                self.memory.save_revision()
                return None
            if self.training is None or self._stepped <= self._frozen_at:
                self.consolidated = self.trained
                return None
            embedder = self.backbone.embedder(self.training.average)
            version = NetworkVersion(embedder, self.memory, self.cache, self._stepped)
            if self.settings.readout == "trained" and self.training.head.class_ids:
                version.head = _head_as_readout(self.training)
            self._consolidation = Consolidation(version, self.crashes)
            self._frozen_at, self._consolidating_through = self._stepped, self.trained
        if not self._consolidation.advance():
            return None
        version, self._consolidation = self._consolidation.version, None
        self.consolidated = self._consolidating_through
        return version

    def _count_discarded_steps(self) -> None:
        """Here and not at each step, since it waits for the device."""
        if self.training and (new := int(self.training.discarded) - self.discarded_steps):
            self.discarded_steps += new
            log.warning(
                "%d training steps were not finite, and were discarded: if it goes on, lower --lr", new
            )

    def correct(self, change: Callable[[], Corrected]) -> int:
        """Commit a change from trainer/corrections.py, and bring all that is in RAM into line with it."""
        database, memory = self.store.database, self.memory
        with explaining_storage(database.path.parent), database.transaction():
            ids, samples = change()
            if not ids and not samples:
                return 0
            self.store.mark_corrected()
        memory.load()
        held = {sample.id: sample for sample in (*memory.reservoir, *memory.probes)}
        self.cache.discard_ids(set(ids))
        for key in set(ids) - held.keys():
            self.cache.views.masks.pop(key, None)
        self.published.version.follow_correction(ids, held)
        self.admit_stage.follow_correction(held)
        if self._consolidation:
            self._consolidation.follow_correction(ids, held)
        self._forget_dead_classes()
        return samples

    def _forget_dead_classes(self) -> None:
        if self.training:
            self.training.head.class_ids &= self.store.labels().keys()

    def checkpoint(self) -> None:
        """Save what training has reached, and delete the samples that no kept checkpoint needs."""
        if self.trained == self.checkpointed:
            return
        if self.checkpointed and self._stepped == self._checkpointed_step:
            self.files.extend_checkpoint(self.trained)
        else:
            tensors = self.training.tensors() if self.training else {}
            sha256 = self.files.write("checkpoint", tensors | {"stepped": torch.tensor(self._stepped)})
            self.files.commit("checkpoint", sha256, self.trained)
            self.files.sweep()
        self.store.purge(self.files.safe_through() if self.training else self.trained)
        self.checkpointed, self._checkpointed_step = self.trained, self._stepped

    def status(self) -> dict[str, Any]:
        """Safe to call from another thread."""
        scores = self.published.scores.get("classes", {})
        with self.store.database.transaction():
            accepted, counts = self.store.last_id(), self.store.class_counts()
            quarantined = self.store.quarantined_count()
        classes = {
            label: count._asdict()
            | {key: scores.get(label, {}).get(key) for key in ("accuracy", "forgetting")}
            for label, count in counts.items()
        }
        return {
            "accepted": accepted,
            "backlog": max(accepted - self.trained, 0),
            "quarantined": quarantined,
            "discarded_steps": self.discarded_steps,
            "classes": classes,
        }


def _head_as_readout(training: Training) -> Readout:
    class_ids = np.array(sorted(training.head.class_ids))
    weight, bias = training.head.rows(class_ids)
    return Readout.plain(class_ids, weight.cpu().numpy(), bias.cpu().numpy())
