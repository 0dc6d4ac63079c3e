"""From a model to a snapshot in service: write, check parity, commit, expose."""

import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from onnx import TensorProto

from onlearn.export.graph import Template
from onlearn.export.history import History
from onlearn.export.layout import FORMAT
from onlearn.export.parity import ParityError, Reference
from onlearn.export.shelf import Shelf
from onlearn.trainer.edition import Edition
from onlearn.trainer.published import Model, Published

PARITY_IMAGES = 2


@dataclass(frozen=True)
class _Weights:
    """One part of a network, as it lies in the snapshots folder."""

    file: str
    references: list[TensorProto]


class Publisher:
    def __init__(self, published: Published, folder: Path, keep: int | Literal["all"]) -> None:
        self.published, self.settings = published, published.settings
        self.backbone = published.cache.backbone
        self.shelf = Shelf(folder, published.store.database, keep)
        self.history = History(folder, published.store.database)
        self._database_bytes = 0
        self._template = Template(self.backbone.served(published.edition.embedder), self.settings.image_size)
        self._trunk: list[_Weights] = []
        self._prepared: tuple[Edition, list[_Weights], Reference] | None = None
        self._readout_settings = self.settings.model_dump(include={"reject", "readout_align"})
        self._has_new_settings = published.store.database.note("readout") != self._readout_settings
        self.latest = self.history.latest()
        """The forgetting log's last line."""
        self.class_ids: set[int] = set()
        """Those of the last snapshot made since the start."""

    @property
    def bytes_written(self) -> int:
        return self.shelf.bytes_written + self.published.files.bytes_written + self._database_bytes

    @property
    def is_behind(self) -> bool:
        """Whether the learner has a model that the newest snapshot does not show."""
        published, latest = self.published, self.latest
        if not published.has_model:
            return False
        if latest is None or latest["network"] != published.edition.id:
            return True
        if not self.shelf.path(latest["snapshot"]).exists():
            return True
        is_stale = latest["samples"] < published.memory.last_change or self._has_new_settings
        return is_stale and self.settings.readout == "solved"

    def publish(self, model: Model) -> dict[str, Any]:
        """Return the snapshot's line in the forgetting log. After a `ParityError` nothing has changed."""
        number = self.latest["snapshot"] + 1 if self.latest else 1
        line: dict[str, Any] = {"snapshot": number, "time": round(time.time(), 3), "samples": model.samples}
        weights, reference = self._prepare(model.edition)
        references = [tensor for part in weights for tensor in part.references]
        graph = self._template.snapshot(references, model.readout, self._metadata(model, line))
        try:
            reference.check(self.shelf.stage(number, graph), model.readout)
        except ParityError:
            self._prepared, self._trunk = None, []
            self.shelf.sweep()
            raise

        def commit(scores: dict[str, Any]) -> None:
            line.update(network=model.edition.id, **scores)
            self.shelf.commit(number, [part.file for part in weights])
            self.history.commit(line)
            self.published.store.database.set_note("readout", self._readout_settings)

        if (
            model.edition is not self.published.edition
        ):  # its embeddings go to the WAL and then to the database
            self._database_bytes += 2 * sum(entry.rows.nbytes for entry in model.edition.embeddings.values())
        self.published.adopt(model, commit)
        self.shelf.expose(number)
        self._database_bytes += self.history.expose(line, self.shelf.numbers())
        self.latest, self.class_ids = line, set(model.readout.class_ids.tolist())
        self._has_new_settings = False
        return line

    def _prepare(self, edition: Edition) -> tuple[list[_Weights], Reference]:
        """What the snapshots of one network share."""
        if self._prepared is None or self._prepared[0] is not edition:
            network = self.backbone.served(edition.embedder)

            def write(prefix: str) -> list[_Weights]:
                packed = self._template.weights(network, prefix)
                if not packed.references:
                    return []
                self.shelf.add_weights(packed.name, packed.data)
                return [_Weights(packed.name, packed.references)]

            self._trunk = self._trunk or write("trunk.")
            stored = list(self.published.memory.reservoir)
            spread = stored[:: max(len(stored) // PARITY_IMAGES, 1)][:PARITY_IMAGES]
            images = self.published.store.images(spread, self.settings.image_size)
            self._prepared = edition, self._trunk + write("embedder."), Reference.of(network, images)
        return self._prepared[1:]

    def _metadata(self, model: Model, line: dict[str, Any]) -> dict[str, Any]:
        return {
            "format": FORMAT,
            **line,
            "labels": model.labels,
            "image_size": self.settings.image_size,
            "version": version("onlearn"),
            "settings": self.settings.model_dump(exclude={"weights"}),  # that one may be a private path
        }
