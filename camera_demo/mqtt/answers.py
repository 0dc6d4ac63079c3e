"""The site as the broker is told of it: its cameras, their regions, and the answers that have held."""

from dataclasses import dataclass, field
from typing import Any

from onlearn.camera_demo.watching.regions import RegionWatch
from onlearn.camera_demo.watching.watcher import Watcher
from onlearn.camera_demo.watching.watchers import Watchers


@dataclass(frozen=True)
class RegionAnswer:
    """Two are equal if they need the same entities, whatever they answer."""

    region: str | None
    """None is the whole frame of a camera with no regions."""
    question: str
    has_label: bool
    has_counts: bool
    payload: dict[str, Any] = field(compare=False)


@dataclass(frozen=True)
class CameraAnswers:
    name: str
    regions: list[RegionAnswer]
    connection: str = field(compare=False)


def current_answers(watchers: Watchers) -> list[CameraAnswers]:
    """Not from the last report: a camera that is lost, or waits for the daemon, may not make one."""
    return [
        CameraAnswers(watcher.name, _regions(watcher), watcher.feed.state)
        for watcher in watchers.cameras.values()
    ]


def _regions(watcher: Watcher) -> list[RegionAnswer]:
    if regions := watcher.regions:
        return [
            RegionAnswer(name, watch.question, not watch.finds, watch.finds, _payload(watcher, name, watch))
            for name, watch in regions.items()
        ]
    whole, has_counts = watcher.whole, watcher.shows_boxes
    payload = _payload(watcher, None, whole.naming)
    if has_counts and payload["state"] == "answered":
        payload["counts"] = watcher.view_of(whole.finding)["counts"]
    return [RegionAnswer(None, whole.naming.question, True, has_counts, payload)]


def _payload(watcher: Watcher, region: str | None, watch: RegionWatch) -> dict[str, Any]:
    view = watcher.view_of(watch)
    return {
        "camera": watcher.name,
        "region": region,
        "question": watch.question,
        "state": view["state"],
        "label": view["label"],
        "confidence": view["confidence"] and round(view["confidence"], 2),
        "counts": view["counts"],
    }
