"""The page's HTTP side. Most routes pass one request on to the daemon."""

import json
import tempfile
import time
import zipfile
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import Body, Depends, FastAPI, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, ConfigDict, Field

from onlearn.camera_demo import access
from onlearn.camera_demo.feed import Picture
from onlearn.camera_demo.geometry import intersection
from onlearn.camera_demo.growing import grow
from onlearn.camera_demo.hints import hint
from onlearn.camera_demo.selection import Selector
from onlearn.camera_demo.watcher import Watcher
from onlearn.runtime import Client, DaemonError
from onlearn.runtime.client.client import Chosen
from onlearn.trainer.samples import Box

HTTP_STATUS = {"busy": 429, "timeout": 503, "too_large": 413, "disk_full": 507, "internal": 502}
MOST_LISTED = 5000
LEAST_BOX_SIDE = 4

Number = Annotated[int, Field(ge=0, lt=2**63)]
Pixels = Annotated[float, Field(gt=-1e6, lt=1e6)]
Sides = tuple[Pixels, Pixels, Pixels, Pixels]


class Lesson(BaseModel):
    label: str
    domain: str | None = None
    frame: Number = 0


class BoxLesson(Lesson):
    selection: str


class Drag(BaseModel):
    frame: Number
    box: Sides


class Click(BaseModel):
    frame: Number
    x: Pixels
    y: Pixels


class Correction(Lesson):
    box: Sides | None = None


class Unknown(BaseModel):
    frame: Number = 0
    box: Sides | None = None


class Samples(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelled condition would choose too much

    ids: list[Number] | None = None
    label: str | None = None
    since: float | None = None
    until: float | None = None
    unknown: Literal[True] | None = None
    to: str = ""

    @property
    def chosen(self) -> Chosen:
        chosen = Chosen(ids=self.ids, label=self.label, since=self.since, until=self.until)
        if self.unknown:
            chosen["unknown"] = True
        return chosen


def web_app(
    watcher: Watcher, selector: Selector, connect: Callable[[], Client], token: str | None
) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.middleware("http")
    async def guard(request: Request, go_on: Callable[[Request], Awaitable[Response]]) -> Response:
        response = access.refusal(request, token) or await go_on(request)
        response.headers.update(access.HEADERS)
        return response

    @app.exception_handler(DaemonError)
    def pass_on(_: Request, error: DaemonError) -> Response:
        message = "the daemon does not answer" if error.code == "timeout" else str(error)
        return JSONResponse({"error": message}, HTTP_STATUS.get(error.code, 400))

    @app.exception_handler(RequestValidationError)
    def explain(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return JSONResponse({"error": f"{first['loc'][-1]!a}: {first['msg']}"}, 400)

    def connection() -> Iterator[Client]:
        with connect() as client:
            yield client

    _add_live_routes(app, watcher, selector, Depends(connection))
    _add_box_routes(app, watcher, selector, Depends(connection))
    _add_memory_routes(app, Depends(connection))
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True))
    return app


def _add_live_routes(app: FastAPI, watcher: Watcher, selector: Selector, daemon: Any) -> None:
    feed = watcher.feed

    @app.get("/api/live")
    def live() -> dict[str, Any]:
        camera = {"name": feed.source.name, "state": feed.state, "problem": feed.problem}
        boxes = {"on": watcher.finder.is_on, "objects": watcher.objects if watcher.finder.is_on else None}
        return {"camera": camera, "prediction": watcher.view, "boxes": boxes, "time": time.time()}

    @app.get("/api/picture")
    def picture(after: int = 0, selection: str = "") -> Response:
        """The selected box comes with it, so that the two move together."""
        frame = feed.frame_after(after, patience=1)
        selected = selector.get(selection)
        headers = {"Selected": json.dumps(selected and selected.box())}
        if frame is None:
            return Response(status_code=204, headers=headers)
        selector.shown.add(frame.picture)
        headers["Frame"] = str(frame.number)
        return Response(frame.picture.jpeg, media_type="image/jpeg", headers=headers)

    @app.post("/api/teach")
    def teach(lesson: Lesson, client: Client = daemon) -> dict[str, int]:
        """One frame, later than `frame`. The page repeats it, so teaching ends if the page is lost."""
        if (frame := feed.frame_after(lesson.frame, patience=2)) is None:
            raise DaemonError("bad_request", "the camera gives no picture")
        return {
            "sample": client.learn(frame.picture.jpeg, lesson.label, lesson.domain, wait=False),
            "frame": frame.number,
        }

    @app.post("/api/correct")
    def correct(lesson: Correction, client: Client = daemon) -> dict[str, int]:
        shown = watcher.recent(lesson.frame or None, None)
        if lesson.box is None:
            return {"sample": client.learn(shown.jpeg, lesson.label, lesson.domain, keep=True, wait=False)}
        boxes = [{"label": lesson.label, "box": _within(shown, lesson.box)}]
        return {
            "sample": client.learn(shown.jpeg, boxes=boxes, domain=lesson.domain, keep=True, wait=False)[0]
        }

    @app.post("/api/none-of-these")
    def none_of_these(unknown: Unknown, client: Client = daemon) -> dict[str, int]:
        shown = watcher.recent(unknown.frame or None, None)
        crop = unknown.box and [int(side) for side in _within(shown, unknown.box)]
        return {"sample": client.learn(shown.jpeg, unknown=True, crop=crop, keep=True, wait=False)}

    @app.post("/api/file")
    async def file(
        request: Request, label: str, domain: str | None = None, client: Client = daemon
    ) -> dict[str, int]:
        return {
            "sample": await run_in_threadpool(client.learn, await request.body(), label, domain, wait=False)
        }


def _add_box_routes(app: FastAPI, watcher: Watcher, selector: Selector, daemon: Any) -> None:
    """Boxes are in pixels of the picture that the page was sent."""

    @app.post("/api/boxes")
    def switch(on: Annotated[bool, Body(embed=True)]) -> dict[str, bool]:
        watcher.finder.switch(on)
        return {"on": on}

    @app.post("/api/select")
    def select(drag: Drag) -> dict[str, Any]:
        picture = selector.shown.numbered(drag.frame)
        box = _within(picture, drag.box)
        return {"id": selector.select(picture, box).id, "box": box}

    @app.post("/api/grow")
    def grow_click(click: Click) -> dict[str, Any]:
        picture = selector.shown.numbered(click.frame)
        if (box := grow(picture.decode(), click.x, click.y)) is None:
            raise DaemonError("bad_request", "nothing stands out there, so drag a box around the thing")
        return select(Drag(frame=click.frame, box=box))

    @app.post("/api/deselect")
    def deselect(selection: Annotated[str, Body(embed=True)]) -> None:
        if selected := selector.get(selection):
            selected.let_go()

    @app.post("/api/teach-box")
    def teach_box(lesson: BoxLesson, client: Client = daemon) -> dict[str, int]:
        """As `teach` does. The frame is not complete: it may hold more things of the kind."""
        if (selected := selector.get(lesson.selection)) is None:
            raise DaemonError("bad_request", "the box is followed no more, so draw it again")
        picture, box = selected.sighting_after(lesson.frame)
        boxes = [{"label": lesson.label, "box": box}]
        [sample] = client.learn(picture.jpeg, boxes=boxes, domain=lesson.domain, wait=False)
        if not lesson.frame:
            watcher.finder.switch(True)
        return {"sample": sample, "frame": picture.frame}

    @app.get("/api/published/{frame}")
    def published(frame: Number) -> Response:
        return Response(watcher.recent(frame, None).jpeg, media_type="image/jpeg")


def _within(picture: Picture, sides: Sides) -> Box:
    box = intersection(Box(*sides), Box(0, 0, *picture.size))
    if min(box.width, box.height) < LEAST_BOX_SIDE:
        raise DaemonError("bad_request", "the box is too small, or outside the picture")
    return box


def _add_memory_routes(app: FastAPI, daemon: Any) -> None:
    @app.get("/api/learner")
    def learner(client: Client = daemon) -> dict[str, Any]:
        status = client.status()
        wants_masks = status["finds_objects"]
        is_caught_up = not status["backlog"]
        # As a list, since JavaScript would reorder the labels that look like numbers.
        rows = status["classes"].items()
        return status | {
            "classes": [
                {"label": name, "hint": hint(row, wants_masks, is_caught_up), **row} for name, row in rows
            ]
        }

    @app.get("/api/server")
    def server(client: Client = daemon) -> dict[str, Any]:
        return client.server_status()

    @app.get("/api/history")
    def history(client: Client = daemon) -> dict[str, Any]:
        return {"history": client.history(), **client.snapshots()}

    @app.get("/api/samples")
    def samples(
        limit: Annotated[int, Query(ge=1, le=MOST_LISTED)],
        label: str | None = None,
        unknown: bool = False,
        client: Client = daemon,
    ) -> list[dict[str, Any]]:
        return list(islice(client.samples(unknown=True) if unknown else client.samples(label=label), limit))

    @app.get("/api/samples/{sample}/{part}")
    def image(sample: Number, part: Literal["image", "mask"], client: Client = daemon) -> Response:
        data = next((row[part] for row in client.samples(ids=[sample], images=True)), None)
        if data is None:
            return Response(status_code=404)
        return Response(data, media_type="image/png" if data.startswith(b"\x89PNG") else "image/jpeg")

    @app.get("/api/suspects")
    def suspects(client: Client = daemon) -> list[dict[str, Any]]:
        return client.suspects()

    @app.post("/api/rename-class")
    def rename_class(
        label: Annotated[str, Body()], to: Annotated[str, Body()], client: Client = daemon
    ) -> dict[str, Any]:
        return client.rename_class(label, to)

    @app.post("/api/delete-class")
    def delete_class(label: Annotated[str, Body(embed=True)], client: Client = daemon) -> dict[str, Any]:
        return client.delete_class(label)

    @app.post("/api/relabel-samples")
    def relabel_samples(samples: Samples, client: Client = daemon) -> dict[str, Any]:
        return client.relabel_samples(samples.to, **samples.chosen)

    @app.post("/api/delete-samples")
    def delete_samples(samples: Samples, client: Client = daemon) -> dict[str, Any]:
        return client.delete_samples(**samples.chosen)

    @app.post("/api/pin")
    def pin(
        snapshot: Annotated[Number | None, Body(embed=True)] = None, client: Client = daemon
    ) -> dict[str, Any]:
        return client.unpin() if snapshot is None else client.pin(snapshot)

    @app.get("/api/memory.zip")
    def memory(client: Client = daemon) -> Response:
        file = tempfile.TemporaryFile()  # noqa: SIM115 (it outlives this call, and goes with the response)
        with zipfile.ZipFile(file, "w") as archive:
            for name, data in client.sample_files():
                archive.writestr(name, data)
        file.seek(0)
        headers = {"Content-Disposition": 'attachment; filename="onlearn-memory.zip"'}
        return StreamingResponse(
            iter(partial(file.read, 2**20), b""), media_type="application/zip", headers=headers
        )
