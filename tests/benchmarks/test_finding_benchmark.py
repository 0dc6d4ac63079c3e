import json
import os
import subprocess
import sys

import numpy as np
import pytest
from pictures import COLOURS, TINY, png, stream, write_folder
from PIL import Image

from onlearn.benchmarks.finding.frames import Pair, from_afar, pairs_of
from onlearn.runtime.sources.item import NO_LABEL, Item
from onlearn.trainer import Detection, pixels
from onlearn.trainer.samples import Box, LabelledBox


def item_of(label, width=100):
    return Item(label, label, None, None, np.zeros((50, width, 3), np.uint8))


@pytest.mark.parametrize(
    ("finds", "things"),
    [
        ([("cup", 50), ("dog", 130)], 2),
        ([("cup", 99), ("dog", 101), ("dog", 20), ("car", 130)], 2),
        ([("cup", 130), ("dog", 50)], 0),
        ([("cup", 30), ("cup", 70)], 1),
        ([("cup", 101), ("dog", 130)], 1),
        ([("car", 50), ("dog", 130)], 1),
        ([], 0),
    ],
)
def test_a_thing_of_a_pair_needs_its_label_centred_in_its_own_half(finds, things):
    objects = [Detection(label, 0.9, Box(centre - 20, 5, 40, 40)) for label, centre in finds]
    assert Pair(item_of("cup"), item_of("dog", 60)).things_among(objects) == things


def test_pairs_are_of_different_classes_and_a_seed_fixes_them():
    items = [item_of(label) for label in ("cup", "dog", "car") for _ in range(10)]
    pairs, again = (pairs_of(items, 20, np.random.default_rng(0)) for _ in range(2))
    assert len(pairs) == 20 and pairs == again
    assert all(pair.left.label != pair.right.label for pair in pairs)


@pytest.mark.parametrize("shape", [(300, 420), (302, 421)])
def test_a_box_from_afar_is_a_third_of_the_size_and_still_holds_its_thing(shape):
    image, rng, corners = np.zeros((*shape, 3), np.uint8), np.random.default_rng(0), set()
    image[60:150, 210:390] = 255
    boxes = (LabelledBox("card", Box(210, 60, 180, 90)),)
    item = Item("frame", NO_LABEL, None, None, image, boxes=boxes, ignored=boxes)
    for _ in range(10):
        far = from_afar(item, [np.full((40, 40, 3), 50, np.uint8)], rng)
        [(label, box)] = far.boxes
        rows, columns = np.nonzero(far.pixels()[..., 0] > 127)
        assert box == pytest.approx((columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1), abs=1)
        assert (box.width, box.height) == pytest.approx((60, 30), abs=0.5)
        assert (label, far.ignored, far.pixels().shape) == ("card", far.boxes, image.shape)
        assert (far.pixels() == 50).mean() == pytest.approx(8 / 9, abs=0.01)
        corners.add(box[:2])
    assert len(corners) > 3


def write_squares(folder, count, rng):
    """Frames with a red square and a green one, as COCO."""
    folder.mkdir(parents=True)
    labels, annotations = ["red", "green"], []
    for number in range(count):
        image = rng.integers(100, 140, (96, 192, 3), np.uint8)
        for category, half in enumerate(rng.permutation(2)):
            box = Box(int(96 * half + rng.integers(5, 40)), int(rng.integers(5, 40)), 50, 50)
            pixels.cut(image, box)[:] = COLOURS[labels[category]]
            annotations.append(
                {"id": len(annotations), "image_id": number, "category_id": category, "bbox": box}
            )
        (folder / f"{number}.png").write_bytes(png(image))
    coco = {
        "images": [{"id": n, "file_name": f"{n}.png", "width": 192, "height": 96} for n in range(count)],
        "categories": [{"id": number, "name": label} for number, label in enumerate(labels)],
        "annotations": annotations,
    }
    (folder / "_annotations.coco.json").write_text(json.dumps(coco))


def test_the_benchmark_teaches_a_daemon_and_scores_and_draws_its_finds(tmp_path):
    rng = np.random.default_rng(0)
    write_squares(tmp_path / "squares/train", 3, rng)
    write_squares(tmp_path / "squares/test", 2, rng)
    write_folder(tmp_path / "pacs", stream(["blue", "yellow"], 8, domains=["photo", "sketch"]))
    write_folder(tmp_path / "scenes", [(image, "empty", None) for image, *_ in stream(["blue"], 2)])
    flags = ["--part=together", "--part=unrelated", "--part=far", "--json", "--draw", tmp_path / "drawn"]
    command = ["-m", "onlearn.benchmarks.finding", tmp_path, "squares", *flags]
    settings = {f"ONLEARN_{name.upper()}": str(value) for name, value in TINY.items()}
    done = subprocess.run([sys.executable, *command], capture_output=True, env=os.environ | settings)
    assert done.returncode == 0, done.stderr.decode()
    results = json.loads(done.stdout)["squares"]
    assert {part: figures["frames"] for part, figures in results.items()} == {
        "together": 2,
        "unrelated": 2,
        "far": 2,
    }
    assert results["together"]["boxes"] == results["far"]["boxes"] == 4
    assert results["together"]["ap50"] > 0.5
    drawn, asked = (
        np.asarray(Image.open(tmp_path / n / "0.png")) for n in ("drawn/squares/together", "squares/test")
    )
    assert drawn.shape == asked.shape and (drawn != asked).any()
