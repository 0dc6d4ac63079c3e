"""One measurement: a stream through a real daemon, and its last snapshot scored offline."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onlearn.benchmarks.protocols import PROTOCOLS, Protocol
from onlearn.benchmarks.speed.timings import peak_memory
from onlearn.export.evaluation import Example, evaluate
from onlearn.export.file_names import require_snapshots
from onlearn.export.snapshot import Snapshot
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
        snapshot = Snapshot(require_snapshots(daemon.state)[-1], "auto")
        tests = {}
        for name, items in protocol.tests.items():
            scores = evaluate(snapshot, (Example(item.pixels(), item.label, None) for item in items))
            tests[name] = {key: scores[key] for key in KEPT_FIGURES}
        if protocol.with_nearest_mean:
            for name, accuracy in nearest_mean(snapshot, protocol).items():
                tests[name]["nearest_mean"] = accuracy
    return {
        **run._asdict(),
        "published": flushed["published"],
        "peak_mb": round(peaks["daemon"]),
        "tests": tests,
        "classes": classes,
    }


def nearest_mean(snapshot: Snapshot, protocol: Protocol) -> dict[str, float]:
    """The accuracy of the plainest readout of the snapshot's embeddings: the cosine to each class's mean."""

    def embed(items: list[Item]) -> np.ndarray:
        return np.concatenate([snapshot.run([item.pixels()]).embedding for item in items])

    rows, labels = embed(protocol.stream), np.array([item.label for item in protocol.stream])
    classes = np.unique(labels)
    means = np.stack([rows[labels == label].mean(0) for label in classes])
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    return {
        name: float(np.mean(classes[(embed(items) @ means.T).argmax(1)] == [item.label for item in items]))
        for name, items in protocol.tests.items()
        if items and items[0].label in classes
    }
