"""The end of the demo: teach the drawn things by boxes, and count them in a wide frame."""

import time
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from onlearn.runtime.box_drawing import draw_boxes
from onlearn.runtime.client.client import Client
from onlearn.runtime.demo.drawing import THINGS, wide_frame
from onlearn.runtime.display import print_table, say
from onlearn.runtime.process import log_console

BOXED_FRAMES = 5
SHOWN = ("mug", "mug", "mug", "fish", "fish", "key")


def show_finding(client: Client, picture: Path) -> None:
    rng, start = np.random.default_rng(0), time.monotonic()
    say(f"\nIt can also find things. It gets {BOXED_FRAMES} wide frames, with a box round each thing.")
    with log_console.status("Learning"):
        for _ in range(BOXED_FRAMES):
            image, boxes = wide_frame(list(THINGS), rng)
            client.learn(image, boxes=[box._asdict() for box in boxes], complete=True)
        client.flush()
    say(f"That took {time.monotonic() - start:.1f} s. Now it counts the things in a new frame:\n")
    image, _ = wide_frame(SHOWN, rng)
    objects = client.find(image).objects
    shown, found = Counter(SHOWN), Counter(one.label for one in objects)
    print_table(
        ["thing", "in the frame", "found"], [(name, shown[name], found[name]) for name in shown | found]
    )
    Image.fromarray(draw_boxes(image, objects)).save(picture)
    say(f"\nIts boxes are drawn in {picture}")
