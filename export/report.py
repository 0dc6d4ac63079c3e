"""One self-contained HTML page on how a state folder has learned and forgotten."""

import base64
import time
from collections import defaultdict
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from onlearn.export.evaluation import Example, evaluate
from onlearn.export.retention import evenly
from onlearn.export.snapshot import Snapshot
from onlearn.trainer import pixels
from onlearn.trainer.storage.store import Store

MOST_COLUMNS = 48
MOST_CONFUSIONS = 12
PICTURES_A_CONFUSION = 6
PICTURE_SIDE = 112


def report(state: Path, snapshot: Snapshot, examples: Iterable[Example] | None, tested_on: str) -> str:
    """The log gives the past. The confusions come from running `snapshot` on `examples`."""
    with Store.reading(state) as store:
        labels, counts, accepted = store.labels(), store.class_counts(), store.last_id()
        lines = [store.snapshots.line(number) for number in evenly(store.snapshots.logged(), MOST_COLUMNS)]
    by_id = [{score["id"]: score for score in line["classes"].values()} for line in lines]
    classes = [
        {"label": label, **counts[label]._asdict(), "scores": [scores.get(class_id) for scores in by_id]}
        for class_id, label in sorted(labels.items())
    ]
    domains = [
        {"label": name, "scores": [line["domains"].get(name) for line in lines]}
        for name in dict.fromkeys(name for line in lines for name in line["domains"])
    ]
    result, confusions = (None, []) if examples is None else _test(snapshot, examples)

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["percent"] = lambda share: "\N{EN DASH}" if share is None else f"{share:.0%}"
    environment.filters["clock"] = lambda seconds: time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
    return environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8")).render(
        name=state.resolve().name,
        snapshot=snapshot,
        accepted=accepted,
        lines=lines,
        classes=classes,
        domains=domains,
        result=result,
        confusions=confusions,
        tested_on=tested_on,
    )


def _test(snapshot: Snapshot, examples: Iterable[Example]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    confusions: dict[tuple[str, str], dict[str, Any]] = defaultdict(lambda: {"count": 0, "pictures": []})

    def note(example: Example, answer: str) -> None:
        confusion = confusions[example.label, answer]
        confusion.update(label=example.label, answer=answer, count=confusion["count"] + 1)
        if len(confusion["pictures"]) < PICTURES_A_CONFUSION:
            data = pixels.compress(pixels.resize(example.image, PICTURE_SIDE), PICTURE_SIDE)
            confusion["pictures"].append(f"data:image/jpeg;base64,{base64.b64encode(data).decode()}")

    result = evaluate(snapshot, examples, note)
    return result, sorted(confusions.values(), key=lambda confusion: -confusion["count"])[:MOST_CONFUSIONS]
