"""What a camera sees now, and what is answered."""

import json
import time
from typing import Any

from fastapi import APIRouter, Response

from onlearn.camera_demo.routes.parameters import Number, Watched

router = APIRouter()


@router.get("/api/live")
def live(watcher: Watched) -> dict[str, Any]:
    camera = {"name": watcher.feed.source.name, "state": watcher.feed.state, "problem": watcher.feed.problem}
    boxes = {"on": watcher.shows_boxes, "objects": watcher.whole.objects if watcher.shows_boxes else None}
    return {"camera": camera, "prediction": watcher.whole.view, "boxes": boxes, "time": time.time()}


@router.get("/api/picture")
def picture(watcher: Watched, after: int = 0, selection: str = "") -> Response:
    """The selected box comes with it, so that the two move together."""
    frame = watcher.feed.frame_after(after, patience=1)
    selected = watcher.selector.get(selection)
    headers = {"Selected": json.dumps(selected and selected.box())}
    if frame is None:
        return Response(status_code=204, headers=headers)
    watcher.selector.shown.add(frame.picture)
    headers["Frame"] = str(frame.number)
    return Response(frame.picture.jpeg, media_type="image/jpeg", headers=headers)


@router.get("/api/published/{frame}")
def published(frame: Number, watcher: Watched) -> Response:
    return Response(watcher.recent(frame, None).jpeg, media_type="image/jpeg")
