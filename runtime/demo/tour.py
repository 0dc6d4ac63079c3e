"""`onlearn demo`: teach a real daemon class after class, and question it."""

import shlex
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onlearn.runtime.client import Client
from onlearn.runtime.demo.drawing import draw_stream
from onlearn.runtime.display import console, percent, print_table, say
from onlearn.runtime.images import BadImage
from onlearn.runtime.launch import LocalDaemon
from onlearn.runtime.replay import replay
from onlearn.runtime.sources.item import Item
from onlearn.runtime.sources.source import read_source
from onlearn.trainer.errors import OnlearnError

MOST_CLASSES = 8
TAUGHT = 36
ASKED = 10
ROW = "{:<16}{:>8}{:>12}{:>16}{:>12}{:>18}"


class Lesson(NamedTuple):
    label: str
    taught: list[Item]
    asked: list[Item]


def tour(source: str | None) -> None:
    given = _lessons_from(source) if source else None  # first, so that a bad source leaves no folder behind
    folder = Path(tempfile.mkdtemp(prefix="onlearn-demo-"))
    if given:
        say(f"Teaching {len(given)} classes of {source}. Some images of each are kept back for questions.")
    else:
        say("This demo draws its own pictures. Each thing is taught in one place, as people teach a camera,")
        say("and is then asked about in the places of the other things.")
        draw_stream(folder / "pictures", TAUGHT, ASKED)
    lessons = given or _drawn_lessons(str(folder / "pictures"))

    with ExitStack() as stack:
        with console.status("Starting the daemon. The first start downloads the backbone (88 MB)."):
            client = stack.enter_context(LocalDaemon(folder / "state", folder / "daemon.log")).client
        say()
        say(
            ROW.format(
                "taught",
                "frames",
                "learned in",
                "probe accuracy",
                "forgetting",
                "right on unseen" if given else "right elsewhere",
            )
        )
        for count, lesson in enumerate(lessons, 1):
            say(_teach(client, lesson, [item for earlier in lessons[:count] for item in earlier.asked]))
        say("\nThe last three columns cover every class so far. Now some single questions:\n")
        questions = [lesson.asked[0] for lesson in lessons if lesson.asked]
        answers = [(item, client.predict(item.payload())) for item in questions]
        print_table(
            ["picture of", "answer", "confidence"],
            [
                [item.label, answer.label or "(unknown)", percent(answer.confidence)]
                for item, answer in answers
            ],
        )
    _suggest(folder, source or str(folder / "pictures"))


def _teach(client: Client, lesson: Lesson, questions: list[Item]) -> str:
    start = time.monotonic()
    with console.status("Learning"):
        sent = replay(client, lesson.taught)["sent"]
        seconds = time.monotonic() - start
        scored = [row for row in client.status()["classes"].values() if row["accuracy"] is not None]
        rights = [client.predict(item.payload()).top[0][0] == item.label for item in questions]
    shares = [row["accuracy"] for row in scored], [row["forgetting"] for row in scored], rights
    means = [percent(sum(values) / len(values) if values else None) for values in shares]
    return ROW.format(lesson.label[:15], sent, f"{seconds:.1f} s", *means)


def _drawn_lessons(source: str) -> list[Lesson]:
    taught, asked = (_by_label(read_source(source, split)) for split in ("train", "test"))
    return [Lesson(label, taught[label], asked[label]) for label in taught]


def _lessons_from(source: str) -> list[Lesson]:
    rng, lessons = np.random.default_rng(0), []
    for label, items in list(_by_label(read_source(source, "train")).items())[:MOST_CLASSES]:
        drawn = [items[index] for index in rng.permutation(len(items))[: TAUGHT + ASKED]]
        if drawn := list(filter(_is_readable, drawn)):
            asked = min(ASKED, len(drawn) // 4)
            lessons.append(Lesson(label, drawn[asked:], drawn[:asked]))
    if not lessons:
        raise OnlearnError(f"no image of {source} can be read: check the files")
    return lessons


def _is_readable(item: Item) -> bool:
    try:
        item.pixels()
    except BadImage as error:
        say(f"Skipped {item.name}: {error}.")
        return False
    return True


def _by_label(items: list[Item]) -> dict[str, list[Item]]:
    grouped = defaultdict(list)
    for item in items:
        grouped[item.label].append(item)
    return grouped


def _suggest(folder: Path, source: str) -> None:
    program, state = "onlearn" if sys.argv[0].endswith(".py") else sys.argv[0], str(folder / "state")
    say(f"\nThe daemon has stopped, and what it learned is in {folder}. Try next:\n")
    for purpose, *words in [
        ("score its last snapshot, with no daemon", "eval", state, "--data", source),
        ("take the model away as one ONNX file", "export", state, "-o", "model.onnx"),
        ("start a daemon of your own", "run", "my-state"),
        ("and, from another terminal, teach it a folder of class/image", "replay", "my-photos"),
    ]:
        say(f"  # {purpose}\n  {shlex.join([program, *words])}")
