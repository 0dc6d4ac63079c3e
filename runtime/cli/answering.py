"""The commands that ask about images: predict and find."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from onlearn.runtime.box_drawing import draw_boxes
from onlearn.runtime.cli.offline import load_in_service, write_file
from onlearn.runtime.cli.options import AsJson, KeyFile, Learn, Predict, Timeout
from onlearn.runtime.client.channel import DaemonError
from onlearn.runtime.client.client import Client
from onlearn.runtime.client.replay import SKIPPED_CODES
from onlearn.runtime.display import print_json, say
from onlearn.runtime.wire import endpoints, images
from onlearn.runtime.wire.payloads import frame_of
from onlearn.runtime.wire.protocol import RequestError
from onlearn.runtime.wire.requests import Find
from onlearn.trainer import pixels
from onlearn.trainer.errors import OnlearnError, SettingsError
from onlearn.trainer.prediction import Detections, Prediction
from onlearn.trainer.samples import Box

Images = Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Image files.")]
SnapshotFile = Annotated[
    Path | None, typer.Option(metavar="STATE|SNAPSHOT", help="Ask this file, and not the daemon.")
]

Answer = tuple[dict[str, Any], str]
"""For JSON, and in words."""


def predict(
    paths: Images,
    snapshot: SnapshotFile = None,
    top: Annotated[int, typer.Option(min=1, help="How many labels to give.")] = 3,
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    key: KeyFile = None,
    timeout: Timeout = 3.0,
    as_json: AsJson = False,
) -> None:
    """Say what is in each image."""
    local = load_in_service(snapshot) if snapshot else None
    with Client(learn, predict, timeout=timeout, key=key) as client:

        def ask(path: Path, data: bytes) -> Answer:
            if local:
                prediction = local.predict(images.decode(data, local.image_size), top)
            else:
                prediction = client.predict(data, top)
            return prediction.as_reply(), _describe(prediction)

        _answer_each(paths, ask, as_json)


def find(
    paths: Images,
    draw: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a copy of each image with its boxes here.")
    ] = None,
    min_confidence: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="List what is at least this sure. [default: what it believes in]"),
    ] = None,
    crop: Annotated[
        str | None, typer.Option(metavar="X,Y,W,H", help="Look only in this box, in pixels.")
    ] = None,
    snapshot: SnapshotFile = None,
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    key: KeyFile = None,
    timeout: Timeout = 10.0,
    as_json: AsJson = False,
) -> None:
    """List the taught things in each image, and where they are."""
    region = _parse_crop(crop) if crop is not None else None
    drawings = _drawing_paths(paths, draw) if draw else {}
    local = load_in_service(snapshot) if snapshot else None
    with Client(learn, predict, timeout=timeout, key=key) as client:

        def ask(path: Path, data: bytes) -> Answer:
            if local:
                image, box = _frame_and_crop(data, region)
                found = local.find(image, min_confidence, box)
            else:
                found = client.find(data, min_confidence, crop=region)
            if not draw:
                return found.as_reply(), _list(found)
            write_file(drawings[path], pixels.compress_frame(draw_boxes(images.decode(data), found.objects)))
            return found.as_reply() | {"drawing": str(drawings[path])}, _list(found)

        _answer_each(paths, ask, as_json)


def _frame_and_crop(data: bytes, region: list[int] | None) -> tuple[np.ndarray, Box | None]:
    """With the refusals that the daemon would give."""
    try:
        return frame_of(Find.read({"image": data, "crop": region}), None)
    except RequestError as error:
        raise DaemonError(error.code, str(error)) from error


def _answer_each(paths: list[Path], ask: Callable[[Path, bytes], Answer], as_json: bool) -> None:
    """One bad image does not keep the others from their answers."""
    answers: list[dict[str, Any]] = []
    for path in paths:
        try:
            reply, words = ask(path, images.read_bytes(path))
        except (images.BadImage, DaemonError) as error:
            if isinstance(error, DaemonError) and error.code not in SKIPPED_CODES:
                raise
            reply, words = {"error": str(error)}, f"failed: {error}"
        answers.append({"image": str(path), **reply})
        if not as_json:
            say(f"{path}: {words}")
    if as_json:
        print_json(answers)
    if failed := [answer for answer in answers if "error" in answer]:
        more = f", nor {len(failed) - 1} more" if len(failed) > 1 else ""
        raise OnlearnError(f"cannot use {failed[0]['image']}{more}: {failed[0]['error']}")


def _describe(prediction: Prediction) -> str:
    ranked = [f"{label} {confidence:.0%}" for label, confidence in prediction.top]
    if prediction.label is None:
        return f"unknown (nearest: {prediction.top[0][0]})"
    return ranked[0] + (f" (then {', '.join(ranked[1:])})" if ranked[1:] else "")


def _list(found: Detections) -> str:
    counts = Counter(one.label for one in found.objects).most_common()
    lines = [", ".join(f"{number} {label}" for label, number in counts) or "nothing"]
    for one in found.objects:
        lines.append(f"  {one.label} {one.confidence:.0%} at {','.join(f'{side:.0f}' for side in one.box)}")
    return "\n".join(lines)


def _parse_crop(text: str) -> list[int]:
    sides = [side.strip() for side in text.split(",")]
    if len(sides) != 4 or not all(side.isdecimal() and len(side) < 10 for side in sides):
        raise SettingsError(f"--crop cannot be {text}: write x,y,width,height in whole pixels")
    return list(map(int, sides))


def _drawing_paths(paths: list[Path], folder: Path) -> dict[Path, Path]:
    """Each image's name, with a number where it would take the place of an input or of another drawing."""
    # Letter case is ignored, as some file systems do. A link's own place counts, and where it leads.
    places = (place for path in paths for place in (path.resolve(), path.parent.resolve() / path.name))
    taken, drawings = {str(place).casefold() for place in places}, {}
    for path in dict.fromkeys(paths):
        name, number = f"{path.stem}.jpg", 1
        while (place := str(folder.resolve() / name).casefold()) in taken:
            name = f"{path.stem}-{(number := number + 1)}.jpg"
        taken.add(place)
        drawings[path] = folder / name
    return drawings
