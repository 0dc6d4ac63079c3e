"""What a question holds: its classes, samples and snapshots, and corrections to them."""

import tempfile
import zipfile
from functools import partial
from itertools import islice
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict

from onlearn.camera_demo.hints import hint
from onlearn.camera_demo.routes.parameters import Daemon, Number
from onlearn.runtime.client.client import Chosen

MOST_LISTED = 5000

router = APIRouter()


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


@router.get("/api/learner")
def learner(client: Daemon) -> dict[str, Any]:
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


@router.get("/api/server")
def server(client: Daemon) -> dict[str, Any]:
    return client.server_status()


@router.get("/api/history")
def history(client: Daemon) -> dict[str, Any]:
    return {"history": client.history(), **client.snapshots()}


@router.get("/api/samples")
def samples(
    limit: Annotated[int, Query(ge=1, le=MOST_LISTED)],
    client: Daemon,
    label: str | None = None,
    unknown: bool = False,
) -> list[dict[str, Any]]:
    return list(islice(client.samples(unknown=True) if unknown else client.samples(label=label), limit))


@router.get("/api/samples/{sample}/{part}")
def image(sample: Number, part: Literal["image", "mask"], client: Daemon) -> Response:
    data = next((row[part] for row in client.samples(ids=[sample], images=True)), None)
    if data is None:
        return Response(status_code=404)
    return Response(data, media_type="image/png" if data.startswith(b"\x89PNG") else "image/jpeg")


@router.get("/api/suspects")
def suspects(client: Daemon) -> list[dict[str, Any]]:
    return client.suspects()


@router.post("/api/rename-class")
def rename_class(label: Annotated[str, Body()], to: Annotated[str, Body()], client: Daemon) -> dict[str, Any]:
    return client.rename_class(label, to)


@router.post("/api/delete-class")
def delete_class(label: Annotated[str, Body(embed=True)], client: Daemon) -> dict[str, Any]:
    return client.delete_class(label)


@router.post("/api/relabel-samples")
def relabel_samples(samples: Samples, client: Daemon) -> dict[str, Any]:
    return client.relabel_samples(samples.to, **samples.chosen)


@router.post("/api/delete-samples")
def delete_samples(samples: Samples, client: Daemon) -> dict[str, Any]:
    return client.delete_samples(**samples.chosen)


@router.post("/api/pin")
def pin(client: Daemon, snapshot: Annotated[Number | None, Body(embed=True)] = None) -> dict[str, Any]:
    return client.unpin() if snapshot is None else client.pin(snapshot)


@router.get("/api/memory.zip")
def memory(client: Daemon) -> Response:
    file = tempfile.TemporaryFile()  # noqa: SIM115 (it outlives this call, and goes with the response)
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in client.sample_files():
            archive.writestr(name, data)
    file.seek(0)
    headers = {"Content-Disposition": 'attachment; filename="onlearn-memory.zip"'}
    return StreamingResponse(
        iter(partial(file.read, 2**20), b""), media_type="application/zip", headers=headers
    )
