"""The learn socket's questions. They are answered from the database, without waiting for the worker."""

from typing import Any

import cv2

from onlearn.export.publisher import Publisher
from onlearn.runtime.wire.requests import Listing, Samples, Suspects
from onlearn.trainer.memory.mislabels import suspicions
from onlearn.trainer.pipeline.stages import Stages
from onlearn.trainer.views.stored_masks import unpacked


def samples(stages: Stages, request: Samples) -> dict[str, Any]:
    chosen, database = request.selection, stages.store.database
    with database.transaction():
        listed = chosen.newest(database, request.limit, request.before)
        return {"count": chosen.count(database), "samples": _with_images(stages, request, listed)}


def suspects(stages: Stages, request: Suspects) -> dict[str, Any]:
    """For the worker's thread, since it reads the memory."""
    memory, labels = stages.memory, stages.store.labels()
    found = suspicions([*memory.reservoir, *memory.probes], memory.signatures)
    judged = [row for row in request.selection.newest(stages.store.database, -1) if row["id"] in found]
    listed = sorted(judged, key=lambda row: -found[row["id"]].doubt)[: request.limit]
    for row in listed:
        row.update(doubt=round(found[row["id"]].doubt, 3), likelier=labels[found[row["id"]].likelier])
    return {"count": len(judged), "samples": _with_images(stages, request, listed)}


def snapshots(publisher: Publisher) -> dict[str, Any]:
    return {
        "snapshots": publisher.history.summaries(publisher.snapshots.numbers()),
        "pinned": publisher.snapshots.pinned,
    }


def _with_images(stages: Stages, request: Listing, listed: list[dict[str, Any]]) -> list[dict[str, Any]]:
    for row in listed if request.images else ():
        bits = stages.store.database.value("SELECT mask FROM outlines WHERE sample = ?", row["id"])
        row["image"] = stages.store.image_file(row["id"])
        row["mask"] = cv2.imencode(".png", 255 * unpacked(bits))[1].tobytes() if bits else None
    return listed
