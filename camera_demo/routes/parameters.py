"""What routes take: the daemon at the `question` in the query, the `camera` in it, and bounded numbers."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import Depends, Request
from pydantic import Field

from onlearn.camera_demo.cameras.frames import Picture
from onlearn.camera_demo.geometry import intersection
from onlearn.camera_demo.watcher import Watcher
from onlearn.runtime import Client, DaemonError
from onlearn.trainer.samples import Box

LEAST_BOX_SIDE = 4

Number = Annotated[int, Field(ge=0, lt=2**63)]
Pixels = Annotated[float, Field(gt=-1e6, lt=1e6)]
Sides = tuple[Pixels, Pixels, Pixels, Pixels]


def _connection(request: Request, question: str | None = None) -> Iterator[Client]:
    with request.app.state.connect(question=question) as client:
        yield client


def _camera(request: Request, camera: str | None = None) -> Watcher:
    return request.app.state.watcher


Daemon = Annotated[Client, Depends(_connection)]
Watched = Annotated[Watcher, Depends(_camera)]


def within(picture: Picture, sides: Sides) -> Box:
    box = intersection(Box(*sides), Box(0, 0, *picture.size))
    if min(box.width, box.height) < LEAST_BOX_SIDE:
        raise DaemonError("bad_request", "the box is too small, or outside the picture")
    return box
