"""One measurement: a stream through a real daemon, and its last snapshot scored offline."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onlearn.benchmarks.protocols import PROTOCOLS, Protocol
from onlearn.benchmarks.speed.timings import peak_memory
from onlearn.export.evaluation import Example, evaluate
from onlearn.export.file_names import require_snapshots
from onlearn.export.snapshot import Outputs, Snapshot
from onlearn.runtime.client.local_daemon import LocalDaemon
from onlearn.runtime.client.replay import replay
from onlearn.runtime.sources.item import Item

# Only the last snapshot is scored, so those along the way are skipped.
COMMON_FLAGS = ("--probes=0", "--consolidate-interval=1e9", "--snapshot-interval=1e9")
KEPT_FIGURES = ("accuracy", "known", "named_rightly", "calibration_error", "count")


class Run(NamedTuple):
    protocol: str
    flags: str
    seed: int = 0


class RecordingSnapshot(Snapshot):
    """Keeps the embeddings, so that the nearest mean costs no second pass."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "auto")
        self.embeddings: list[np.ndarray] = []

    def run(self, images: Sequence[np.ndarray], margin_scale: float | None = None) -> Outputs:
        outputs = super().run(images, margin_scale)
        self.embeddings.append(outputs.embedding)
        return outputs


def measure(run: Run, data: Path) -> dict[str, Any]:
    protocol = PROTOCOLS[run.protocol](data, run.seed)
    flags = [*COMMON_FLAGS, f"--seed={run.seed}", *run.flags.split()]
    with tempfile.TemporaryDirectory() as folder:
        with (
            LocalDaemon(Path(folder, "state"), Path(folder, "log"), *flags) as daemon,
            peak_memory(daemon) as peaks,
        ):
            flushed = replay(daemon.client, protocol.stream)
            if protocol.unknowns:
                flushed = replay(daemon.client, protocol.unknowns, unknown=True)
            classes = daemon.client.status()["classes"]
        tests = score(RecordingSnapshot(require_snapshots(daemon.state)[-1]), protocol)
    return {
        **run._asdict(),
        "published": flushed["published"],
        "peak_mb": round(peaks["daemon"]),
        "tests": tests,
        "classes": classes,
    }


def score(snapshot: RecordingSnapshot, protocol: Protocol) -> dict[str, dict[str, float]]:
    def scored(items: list[Item]) -> tuple[dict[str, Any], np.ndarray]:
        snapshot.embeddings.clear()
        scores = evaluate(snapshot, (Example(item.pixels(), item.label, None) for item in items))
        return {key: scores[key] for key in KEPT_FIGURES}, np.concatenate(snapshot.embeddings)

    tests = {name: scored(items) for name, items in protocol.tests.items()}
    if protocol.with_nearest_mean:
        rows, labels = scored(protocol.stream)[1], np.array([item.label for item in protocol.stream])
        classes = np.unique(labels)
        means = np.stack([rows[labels == label].mean(0) for label in classes])
        means /= np.linalg.norm(means, axis=1, keepdims=True)
        for name, (figures, embeddings) in tests.items():
            answers = classes[(embeddings @ means.T).argmax(1)]
            figures["nearest_mean"] = float(np.mean(answers == [item.label for item in protocol.tests[name]]))
    return {name: figures for name, (figures, _) in tests.items()}
