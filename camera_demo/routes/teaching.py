"""Teaching from a camera or a file, and correcting an answer."""

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from onlearn.camera_demo.routes.parameters import Daemon, Number, Sides, Watched, within
from onlearn.runtime import DaemonError

router = APIRouter()


class Lesson(BaseModel):
    label: str
    domain: str | None = None
    frame: Number = 0


class BoxLesson(Lesson):
    selection: str


class Correction(Lesson):
    box: Sides | None = None


class Unknown(BaseModel):
    frame: Number = 0
    box: Sides | None = None


@router.post("/api/teach")
def teach(lesson: Lesson, client: Daemon, watcher: Watched) -> dict[str, int]:
    """One frame, later than `frame`. The page repeats it, so teaching ends if the page is lost."""
    if (frame := watcher.feed.frame_after(lesson.frame, patience=2)) is None:
        raise DaemonError("bad_request", "the camera gives no picture")
    return {
        "sample": client.learn(frame.picture.jpeg, lesson.label, lesson.domain, wait=False),
        "frame": frame.number,
    }


@router.post("/api/correct")
def correct(lesson: Correction, client: Daemon, watcher: Watched) -> dict[str, int]:
    shown = watcher.recent(lesson.frame or None, None)
    if lesson.box is None:
        return {"sample": client.learn(shown.jpeg, lesson.label, lesson.domain, keep=True, wait=False)}
    boxes = [{"label": lesson.label, "box": within(shown, lesson.box)}]
    return {"sample": client.learn(shown.jpeg, boxes=boxes, domain=lesson.domain, keep=True, wait=False)[0]}


@router.post("/api/none-of-these")
def none_of_these(unknown: Unknown, client: Daemon, watcher: Watched) -> dict[str, int]:
    shown = watcher.recent(unknown.frame or None, None)
    crop = unknown.box and [int(side) for side in within(shown, unknown.box)]
    return {"sample": client.learn(shown.jpeg, unknown=True, crop=crop, keep=True, wait=False)}


@router.post("/api/file")
async def file(request: Request, label: str, client: Daemon, domain: str | None = None) -> dict[str, int]:
    return {"sample": await run_in_threadpool(client.learn, await request.body(), label, domain, wait=False)}


@router.post("/api/teach-box")
def teach_box(lesson: BoxLesson, client: Daemon, watcher: Watched) -> dict[str, int]:
    """As `teach` does. The frame is not complete: it may hold more things of the kind."""
    if (selected := watcher.selector.get(lesson.selection)) is None:
        raise DaemonError("bad_request", "the box is followed no more, so draw it again")
    picture, box = selected.sighting_after(lesson.frame)
    boxes = [{"label": lesson.label, "box": box}]
    [sample] = client.learn(picture.jpeg, boxes=boxes, domain=lesson.domain, wait=False)
    if not lesson.frame:
        watcher.finder.switch(True)
    return {"sample": sample, "frame": picture.frame}
