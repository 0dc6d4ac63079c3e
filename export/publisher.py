"""From the learner's model to a snapshot: build, check, commit, expose, and then score."""

import logging
import time
from dataclasses import dataclass
from importlib.metadata import version as release
from pathlib import Path
from typing import Any, Literal

import onnx
import torch

from onlearn.export.file_names import FORMAT
from onlearn.export.graph import pack, with_readout
from onlearn.export.history import History
from onlearn.export.integrity import check_intact
from onlearn.export.parity import ParityError, Reference
from onlearn.export.snapshot_folder import SnapshotFolder
from onlearn.export.tracing import Trace
from onlearn.trainer.errors import Damaged
from onlearn.trainer.network.graphs.transformer import TransformerGraph
from onlearn.trainer.pipeline.current_model import CurrentModel, Model
from onlearn.trainer.pipeline.network_version import NetworkVersion

log = logging.getLogger(__name__)

PARITY_IMAGES = 2


@dataclass(frozen=True)
class _Network:
    """What the snapshots of one version share."""

    version: NetworkVersion
    int8: bool
    graph: onnx.ModelProto
    weight_files: list[str]
    reference: Reference


class Publisher:
    def __init__(self, published: CurrentModel, folder: Path, keep: int | Literal["all"]) -> None:
        self.published, self.settings = published, published.settings
        self.backbone, self.database = published.cache.backbone, published.store.database
        self.snapshots = SnapshotFolder(folder, self.database, keep)
        self.history = History(folder, self.database)
        self._is_damaged = False
        self._trace: Trace | None = None
        if not self.backbone.is_written_out:
            self._trace = Trace(self.backbone.served(published.version.embedder), self.settings.image_size)
        self._network: _Network | None = None
        self._readout_settings = self.settings.model_dump(include={"reject", "readout_align"})
        self._basis = self.database.note("snapshot") or {}
        self.latest = self.history.latest()
        """The forgetting log's last line."""
        # A stop may have come between a snapshot and its score. The memory cannot have changed since.
        is_unscored = self._basis.get("snapshot", 0) > (self.latest or {}).get("snapshot", 0)
        if is_unscored and (model := published.model()):
            self._log(model)
        self.point()
        self.inspect()

    def point(self) -> None:
        """Have the pinned snapshot served, or the newest, or none if every class is gone."""
        newest = self._basis.get("snapshot")
        if newest and self.is_corrected and not self.published.has_model:
            self.database.set_note("withdrawn", newest)
        is_withdrawn = newest and self.database.note("withdrawn") == newest
        self.pointer: int | None = self.snapshots.pinned or (0 if is_withdrawn else None)
        self.snapshots.point_at(self.pointer)

    @property
    def is_corrected(self) -> bool:
        """Whether a correction has come since the newest snapshot."""
        return self.published.memory.corrected > max(self.revision, 0)

    @property
    def is_urgent(self) -> bool:
        return self.is_corrected or self._is_damaged

    def inspect(self) -> None:
        """If the newest snapshot has been damaged, another is due. It writes the same weights again."""
        if self._is_damaged or not self._basis or not self.published.has_model:
            return
        try:
            check_intact(self.snapshots.path(self._basis["snapshot"]))
        except Damaged as error:
            log.warning("%s, so snapshot %d is made again", error, self._basis["snapshot"])
            self._is_damaged, self._network = True, None

    @property
    def revision(self) -> int:
        """That of the memory which the newest snapshot shows."""
        return self._basis.get("revision", -1)

    @property
    def lacks_a_class(self) -> bool:
        return not self.published.memory.reservoir.by_class.keys() <= set(self._basis.get("class_ids", ()))

    @property
    def is_behind(self) -> bool:
        """Whether the learner has a model that the newest snapshot does not show."""
        published, basis = self.published, self._basis
        if not published.has_model:
            return False
        if basis.get("network") != published.version.id or self._is_damaged:
            return True
        is_stale = self.revision != published.memory.revision or basis["settings"] != self._readout_settings
        return self.is_corrected or (is_stale and self.settings.readout == "solved")

    def publish(self, model: Model) -> dict[str, Any]:
        """Return the snapshot's line in the forgetting log. After a `ParityError` nothing has changed."""
        basis = {
            "snapshot": self._basis.get("snapshot", 0) + 1,
            "time": round(time.time(), 3),
            "samples": model.samples,
            "network": model.version.id,
            "revision": model.revision,
            "class_ids": model.readout.class_ids.tolist(),
            "settings": self._readout_settings,
        }
        self.inspect()
        self.snapshots.forget_missing()
        network = self._stage(model, basis)

        def commit() -> None:
            self.snapshots.commit(basis["snapshot"], network.weight_files)
            self.database.set_note("snapshot", basis)

        self.published.adopt(model, commit)
        self._basis, self._is_damaged = basis, False
        self.snapshots.expose(basis["snapshot"])
        self.point()
        return self._log(model)  # last, since with many classes scoring takes longer than all the rest

    def _stage(self, model: Model, basis: dict[str, Any]) -> _Network:
        if self._network is None or self._network.version is not model.version:
            self._network = self._prepare(model.version, self.backbone.is_int8(model.version.embedder))
        while True:
            network = self._network
            graph = with_readout(network.graph, model.readout, self._metadata(model, basis, network.int8))
            try:
                network.reference.check(self.snapshots.stage(basis["snapshot"], graph), model.readout)
                return network
            except ParityError as error:
                self._network = None
                self.snapshots.sweep()
                if not network.int8:
                    raise
                log.warning("this network's snapshots are in float32, since in int8 %s", error)
                self._network = self._prepare(model.version, int8=False)

    def _prepare(self, version: NetworkVersion, int8: bool) -> _Network:
        served, graph = self.backbone.served(version.embedder), onnx.ModelProto()
        if self._trace:
            graph.CopyFrom(self._trace.model)
            weights = self._trace.weights(served)
        else:
            writer = TransformerGraph(self.backbone.reference_trunk, int8)
            graph, weights = writer.images_to_embeddings(served.get_submodule("embedder")), writer.weights  # type: ignore[arg-type]
        names = []
        for part in "trunk.", "embedder.":
            packed = pack({name: array for name, array in weights.items() if name.startswith(part)})
            if packed.references:
                self.snapshots.add_weights(packed.name, packed.data)
                graph.graph.initializer.extend(packed.references)
                names.append(packed.name)
        stored = list(self.published.memory.reservoir)
        spread = stored[:: max(len(stored) // PARITY_IMAGES, 1)][:PARITY_IMAGES]
        images = self.published.store.images(spread, self.settings.image_size)
        rounded = self.backbone.embed_images(version.embedder, images) if int8 else None
        reference = Reference(images, served(torch.from_numpy(images)).numpy(), rounded)
        return _Network(version, int8, graph, names, reference)

    def _log(self, model: Model) -> dict[str, Any]:
        line = {key: self._basis[key] for key in ("snapshot", "time", "samples", "network")}

        def commit(scores: dict[str, Any]) -> None:
            line.update(scores)
            self.history.commit(line)

        self.published.record(model, commit)
        self.history.expose(line, self.snapshots.numbers())
        self.latest = line
        return line

    def _metadata(self, model: Model, basis: dict[str, Any], int8: bool) -> dict[str, Any]:
        return {
            "format": FORMAT,
            **{key: basis[key] for key in ("snapshot", "time", "samples", "class_ids")},
            "labels": model.labels,
            "image_size": self.settings.image_size,
            "precision": "int8" if int8 else "float32",
            "version": release("onlearn"),
            "settings": self.settings.model_dump(exclude={"weights"}),  # that one may be a private path
        }
