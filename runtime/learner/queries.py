"""The learn socket's questions. They are answered from the database, without waiting for the worker."""

from typing import Any

import cv2

from onlearn.export.publisher import Publisher
from onlearn.runtime.wire.protocol import Request, bad_request, is_integer
from onlearn.trainer.memory.mislabels import suspicions
from onlearn.trainer.pipeline.stages import Stages
from onlearn.trainer.storage.selection import Selection
from onlearn.trainer.views.stored_masks import unpacked

DEFAULT_LISTED = 50
MOST_LISTED = 200


def selection(request: Request) -> Selection:
    ids = request.fields.get("ids")
    if ids is not None and not (isinstance(ids, list) and all(is_integer(key, 0) for key in ids)):
        raise bad_request("ids must be a list of sample ids")
    label = None if request.fields.get("label") is None else request.name("label")
    quarantined = None if request.fields.get("quarantined") is None else request.switch("quarantined")
    times = request.time("since"), request.time("until")
    return Selection(None if ids is None else tuple(ids), label, *times, quarantined)


def samples(stages: Stages, request: Request) -> dict[str, Any]:
    chosen, database = selection(request), stages.store.database
    with database.transaction():
        listed = chosen.newest(database, _limit(request), request.integer("before"))
        return {"count": chosen.count(database), "samples": _with_images(stages, request, listed)}


def suspects(stages: Stages, request: Request) -> dict[str, Any]:
    """For the worker's thread, since it reads the memory."""
    memory, labels = stages.memory, stages.store.labels()
    found = suspicions([*memory.reservoir, *memory.probes], memory.signatures)
    judged = [row for row in selection(request).newest(stages.store.database, -1) if row["id"] in found]
    listed = sorted(judged, key=lambda row: -found[row["id"]].doubt)[: _limit(request)]
    for row in listed:
        row.update(doubt=round(found[row["id"]].doubt, 3), likelier=labels[found[row["id"]].likelier])
    return {"count": len(judged), "samples": _with_images(stages, request, listed)}


def snapshots(publisher: Publisher) -> dict[str, Any]:
    return {
        "snapshots": publisher.history.summaries(publisher.snapshots.numbers()),
        "pinned": publisher.snapshots.pinned,
    }


def _limit(request: Request) -> int:
    limit = request.integer("limit", 0, MOST_LISTED)
    return DEFAULT_LISTED if limit is None else limit


def _with_images(stages: Stages, request: Request, listed: list[dict[str, Any]]) -> list[dict[str, Any]]:
    for row in listed if request.switch("images") else ():
        bits = stages.store.database.value("SELECT mask FROM outlines WHERE sample = ?", row["id"])
        row["image"] = stages.store.image_file(row["id"])
        row["mask"] = cv2.imencode(".png", 255 * unpacked(bits))[1].tobytes() if bits else None
    return listed
