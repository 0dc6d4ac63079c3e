"""Data sets with boxes, laid out as the labelling tools export them."""

import io
import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from source_files import write

from onlearn.runtime.sources.layout import INFERRED
from onlearn.runtime.sources.orders import Order, arrange
from onlearn.runtime.sources.source import read_dataset, read_source, read_splits
from onlearn.trainer import OnlearnError
from onlearn.trainer.samples import MAX_BOXES

NAMES = ["no", "té pot"]
BOXES = [("té pot", (8, 4, 20, 10)), ("no", (0, 20, 80, 20))]


def picture(size=(80, 40), orientation=None, kind="JPEG"):
    """Dark, with the first of `BOXES` white in its stored pixels."""
    image, file, exif = Image.new("RGB", size), io.BytesIO(), Image.Exif()
    image.paste("white", (8, 4, 28, 14))
    exif.update({0x0112: orientation} if orientation else {})
    image.save(file, kind, exif=exif.tobytes())
    return file.getvalue()


def coco(names, boxes=BOXES, size=(80, 40), **more):
    """The first image has the boxes."""
    return json.dumps(
        {
            "categories": [{"id": n, "name": name} for n, name in enumerate(["things", *NAMES])],
            "images": [
                {"id": n, "file_name": name, "width": size[0], "height": size[1]}
                for n, name in enumerate(names)
            ],
            "annotations": [
                {"id": n, "image_id": 0, "category_id": NAMES.index(label) + 1, "bbox": box, **more}
                for n, (label, box) in enumerate(boxes)
            ],
        }
    )


def voc(name, boxes=BOXES, database="Unknown", add=(0, 0), more=""):
    objects = "".join(
        f"<object><name>{label}</name>{more}<part><name>lid</name></part><bndbox><xmin>{x + add[0]}</xmin>"
        f"<xmax>{x + w + add[1]}</xmax><ymin>{y + add[0]}.0</ymin><ymax>{y + h + add[1]}</ymax>"
        "</bndbox></object>"
        for label, (x, y, w, h) in boxes
    )
    return (
        f"<annotation><filename>{name}</filename><source><database>{database}</database></source>"
        f"<size><width>80</width><height>40</height></size>{objects}</annotation>"
    )


YOLO = "1 0.225 0.225 0.25 0.25\n0 0.5 0.75 1 0.5\n"
POLYGONS = "1 0.1 0.1 0.35 0.2 0.2 0.35\n\n0.0\t0 0.5 1 0.5 1 1 0 1"
LIST, MAP, LINES = "names: [no, té pot]\n", "names:\n  1: té pot\n  0: no\n", "no\nté pot\n"
IMAGE = picture()


def read(source):
    items = read_dataset(str(source), "train", INFERRED).items
    assert all(item.complete and item.content.is_file() for item in items)
    return sorted((item.content.stem[0], item.split, list(item.boxes)) for item in items)


def images(*names):
    return dict.fromkeys(names, IMAGE)


# Each has `a` with boxes and the background `b`. With splits they are in train and val.
WITH_SPLITS = {
    "roboflow coco": images("train/a.jpg", "valid/b.jpg")
    | {"train/_annotations.coco.json": coco(["a.jpg"]), "valid/_annotations.coco.json": coco(["b.jpg"], [])}
    | {"README.roboflow.txt": "a.jpg"},
    "roboflow yolo": images("train/images/a_jpg.rf.1.jpg", "valid/images/b.jpg")
    | {"train/labels/a_jpg.rf.1.txt": POLYGONS, "valid/labels/b.txt": ""}
    | {"data.yaml": f"train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2\n{LIST}"},
    "roboflow darknet": images("train/a.jpg", "valid/b.jpg")
    | {
        "train/a.txt": YOLO,
        "valid/b.txt": "",
        "train/_darknet.labels": LINES,
        "valid/_darknet.labels": LINES,
    },
    "roboflow voc": images("train/a.jpg", "valid/b.jpg")
    | {"train/a.xml": voc("a.jpg", BOXES, "roboflow.com", (1, 1)), "valid/b.xml": voc("b.jpg", [])},
    "cvat coco": images("images/Train/a.jpg", "images/Validation/b.jpg")
    | {"annotations/instances_Train.json": coco(["a.jpg"], iscrowd=0, attributes={"rotation": 0.0})}
    | {"annotations/instances_Validation.json": coco(["b.jpg"], [])},
    "cvat yolo": images("obj_train_data/a.PNG", "obj_valid_data/b.jpg")
    | {"obj_train_data/a.txt": YOLO, "obj_valid_data/b.txt": "", "obj.names": LINES}
    | {"obj.data": "classes = 2\ntrain = data/train.txt\nvalid = data/valid.txt\nnames = data/obj.names\n"}
    | {"train.txt": "data/obj_train_data/a.PNG\n", "valid.txt": "data/obj_valid_data/b.jpg\n"},
    "cvat ultralytics": images("images/train/a.jpg", "images/val/b.jpg")
    | {"labels/train/a.txt": YOLO, "labels/val/b.txt": "", "train.txt": "data/images/train/a.jpg"}
    | {"val.txt": "data/images/val/b.jpg", "data.yaml": f"path: .\ntrain: train.txt\nval: val.txt\n{MAP}"},
    "yolo split by lists": images("images/a.jpg", "images/b.jpg")
    | {"labels/a.txt": YOLO, "labels/b.txt": "", "one.txt": "./images/a.jpg", "two.txt": r"C:\x\images\b.jpg"}
    | {"set.yml": f"path: /content/set\ntrain: [one.txt]\nval: two.txt\ntest:\n{MAP}"},
    "voc challenge": images("VOC2007/JPEGImages/a.jpg", "VOC2007/JPEGImages/b.jpg")
    | {"VOC2007/Annotations/a.xml": voc("a.jpg", BOXES, "The VOC2007 Database", (1, 0))}
    | {"VOC2007/Annotations/b.xml": voc("b.jpg", []), "VOC2007/ImageSets/Main/trainval.txt": "a\nb\n"}
    | {"VOC2007/ImageSets/Main/train.txt": "a\n", "VOC2007/ImageSets/Main/val.txt": "b\n"},
}
WITHOUT_SPLITS = {
    "cvat coco": images("images/default/a.jpg", "images/default/b.jpg")
    | {"annotations/instances_default.json": coco(["a.jpg", "b.jpg"])},
    "cvat voc": images("JPEGImages/x/a.jpg", "JPEGImages/x/b.jpg")
    | {"Annotations/x/a.xml": voc("x/a.jpg"), "Annotations/x/b.xml": voc("x/b.jpg", [])}
    | {"ImageSets/Main/default.txt": "x/a\nx/b\n", "labelmap.txt": "background:0,0,0::\n"},
    "label studio coco": images("images/a 1.jpg", "images/b.jpg")
    | {"result.json": coco(["/data/local-files/?d=a%201.jpg", r"..\..\media\upload\4/B.JPG"])},
    "label studio yolo": images("images/a.jpg", "images/b.jpg")
    | {"labels/a.txt": YOLO, "labels/b.txt": "", "classes.txt": LINES, "notes.json": '{"categories": []}'},
    "label studio voc": images("images/a.jpg", "images/b.jpg")
    | {"Annotations/a.xml": voc("a.jpg"), "Annotations/b.xml": voc("b.jpg", [])},
    "beside, renamed": images("a.JPG", "b.jpg") | {"a.XML": voc("b.jpg"), "7.xml": voc("b.jpg", [])},
    "keypoints": images("a.jpg", "b.jpg")
    | {"a.txt": YOLO.replace("\n", " 0.1 0.1\n"), "b.txt": "", "data.yaml": f"kpt_shape: [1, 2]\n{LIST}"},
}


def on_windows(files):
    return {n: c if isinstance(c, bytes) else "\ufeff" + c.replace("\n", "\r\n") for n, c in files.items()}


@pytest.mark.parametrize("saved", [dict, on_windows])
@pytest.mark.parametrize("tool", WITH_SPLITS)
def test_exports_with_splits(tmp_path, caplog, tool, saved):
    assert read(write(tmp_path, saved(WITH_SPLITS[tool]))) == [("a", "train", BOXES), ("b", "val", [])]
    assert not caplog.text


@pytest.mark.parametrize("saved", [dict, on_windows])
@pytest.mark.parametrize("tool", WITHOUT_SPLITS)
def test_exports_without_splits(tmp_path, caplog, monkeypatch, tool, saved):
    monkeypatch.chdir(write(tmp_path, saved(WITHOUT_SPLITS[tool])))
    assert read(tmp_path) == read(".") == [("a", None, BOXES), ("b", None, [])]
    assert not caplog.text


@pytest.mark.parametrize(
    ("tool", "part"),
    [
        ("roboflow coco", "train"),
        ("roboflow coco", "train/_annotations.coco.json"),
        ("roboflow yolo", "train"),
        ("roboflow yolo", "train/images"),
        ("roboflow voc", "train"),
        ("cvat coco", "images/Train"),
        ("cvat coco", "annotations/instances_Train.json"),
        ("cvat yolo", "obj_train_data"),
        ("cvat ultralytics", "images/train"),
    ],
)
def test_one_split_may_be_the_source(tmp_path, caplog, monkeypatch, tool, part):
    source = write(tmp_path, WITH_SPLITS[tool]) / part
    monkeypatch.chdir(source.parent)
    assert read(source) == read(source.name) == [("a", None, BOXES)]
    assert not caplog.text


@pytest.mark.parametrize(
    ("tool", "file"), [("roboflow yolo", "data.yaml"), ("cvat yolo", "obj.data"), ("cvat yolo", "obj.names")]
)
def test_the_file_of_names_may_be_the_source(tmp_path, tool, file):
    assert read(write(tmp_path, WITH_SPLITS[tool]) / file) == read(tmp_path)


def test_a_labelling_tool_keeps_the_folders_that_its_images_came_in(tmp_path):
    names = ["cam1/f.jpg", "cam2/f.jpg"]
    as_voc = {f"Annotations/{name[:-4]}.xml": voc(name) for name in names}
    as_voc |= images(*(f"JPEGImages/{name}" for name in names))
    as_coco = {"annotations/instances_default.json": coco(names)}
    as_coco |= images(*(f"images/default/{name}" for name in names))
    for kind, files in ("voc", as_voc), ("coco", as_coco):
        write(tmp_path / kind, files)
        items = read_dataset(str(tmp_path / kind), "train", INFERRED).items
        assert len(items) == 2 and len(items[0].boxes) == len(BOXES)


def test_a_yaml_file_may_name_a_folder_elsewhere(tmp_path):
    write(tmp_path / "set", images("images/x/a.jpg") | {"labels/x/a.txt": YOLO})
    write(tmp_path, {"config/a.yaml": f"path: ../set\ntrain: images/x\nval: images/x\n{LIST}"})
    assert read(tmp_path / "config/a.yaml") == [("a", "train", BOXES), ("a", "val", BOXES)]


def test_a_yaml_file_takes_only_its_own_images(tmp_path):
    files = images("x/images/train/a.jpg", "y/images/train/b.jpg")
    files |= {"x/labels/train/a.txt": YOLO, "y/labels/train/b.txt": "7 0.5 0.5 1 1"}
    write(tmp_path / "sets", files | {"x.yaml": f"path: ..\ntrain: x/images/train\n{LIST}"})
    assert read(tmp_path / "sets/x.yaml") == [("a", "train", BOXES)]


def test_coco_chooses_among_images_of_one_name(tmp_path):
    tmp_path /= "set"
    write(
        tmp_path, images("images/a.jpg", "images/x/a.jpg", "masks/a.jpg", "c.jpg", "train/b.jpg", "../c.jpg")
    )
    write(tmp_path, {"val.json": coco(["a.jpg", "x/a.jpg", "train/b.jpg", "../c.jpg"])})
    found = [item.content for item in read_source(str(tmp_path), "val", with_boxes=True)]
    assert found == [
        tmp_path / name for name in ("images/a.jpg", "images/x/a.jpg", "train/b.jpg", "../c.jpg")
    ]


def test_splits_that_number_their_images_alike_are_not_confused(tmp_path):
    files = images("train2017/a.jpg", "val2017/a.jpg", "val2017/b.jpg")
    files |= {"annotations/instances_train2017.json": coco(["a.jpg", "b.jpg"])}
    write(tmp_path, files | {"annotations/instances_val2017.json": coco(["a.jpg"], [])})
    found, missing = read_source(str(tmp_path), "train", with_boxes=True)
    assert found.content == tmp_path / "train2017/a.jpg" and not missing.content.exists()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_drawn_on_the_stored_pixels_are_turned_with_them(tmp_path, orientation, kind):
    """`b` lies on its side, and shows that the tool ignored the tag."""
    files = {"a.jpg": picture(orientation=orientation, kind=kind), "b.jpg": picture(orientation=6)}
    write(tmp_path, files | {"boxes.json": coco(files)})
    item = read_source(str(tmp_path), "train", with_boxes=True)[0]
    rows, columns = np.nonzero(item.pixels()[..., 0] > 128)
    assert item.boxes[0].box == (columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1)


def test_boxes_drawn_on_the_upright_image_stay(tmp_path):
    files = {"a.jpg": picture((40, 80), 6), "b.jpg": picture(orientation=3)}
    for name, labels in {
        "coco": {"boxes.json": coco(["a.jpg", "b.jpg"])},
        "half turn": {"boxes.json": coco(["b.jpg"])},
        "yolo": {"a.txt": YOLO, "classes.txt": LINES},
    }.items():
        assert read(write(tmp_path / name, files | labels))[0][2] == BOXES


def test_crowds_and_difficult_things_are_kept_apart(tmp_path):
    for name, text in (
        ("a.json", coco(["a.jpg"], iscrowd=1)),
        ("a.xml", voc("a.jpg", more="<difficult>1</difficult>")),
    ):
        [item] = read_source(
            str(write(tmp_path / name, {"a.jpg": IMAGE, name: text})), "train", with_boxes=True
        )
        assert item.boxes == () and list(item.ignored) == BOXES


def test_a_rotated_rectangle_becomes_the_box_around_it(tmp_path):
    turned = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    box = [("no", (10, 10, 20, 10))]
    for name, text in (
        ("a.json", coco(["a.jpg"], box, attributes={"rotation": 270})),
        ("a.xml", voc("a.jpg", box, more=turned)),
    ):
        [(*_, [(_, found)])] = read(write(tmp_path / name, {"a.jpg": IMAGE, name: text}))
        assert found == pytest.approx((15, 5, 10, 20))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (
            {"x.json": coco(["a.jpg"], [("no", (70, 0, 20, 5))])},
            r"x.json, on a.jpg: annotation 0, 'no' at \[70, 0, 20, 5\], leaves the 80 x 40",
        ),
        ({"a.xml": voc("a.jpg", [*BOXES, ("no", (5, 5, 0, 5))])}, "a.xml, on a.jpg: object 3, .* no area"),
        ({"a.txt": f"{YOLO}0 40 20 8 8", "classes.txt": LINES}, "a.txt, on a.jpg: line 3, .* leaves"),
        ({"a.txt": "0 nan 0.5 0.1 0.1", "classes.txt": LINES}, "line 1 must be four numbers"),
        ({"a.txt": "2 0.5 0.5 0.1 0.1", "classes.txt": LINES}, "line 1 is of class 2, which has no name"),
        ({"a.txt": "0 0.5 0.5 0.1 0.1 0.9", "classes.txt": LINES}, "line 1 is not a class's number"),
        ({"a.txt": "0 0,5 0,5 0,1 0,1", "classes.txt": LINES}, "line 1 is not a class's number"),
        ({"a.txt": YOLO}, "YOLO with its data.yaml or classes.txt"),
        ({"a.txt": YOLO, "classes.txt": "x\ny", "data.yaml": LIST}, "name other classes"),
        ({"a.txt": YOLO, "data.yaml": "names: [a, b"}, "data.yaml is not YAML"),
        ({"a.txt": YOLO, "classes.txt": LINES.encode("cp1252")}, "classes.txt is not UTF-8"),
        ({"a.txt": YOLO, "classes.txt": LINES, "a.xml": voc("a.jpg")}, "has YOLO .* and Pascal VOC"),
        ({"x.json": coco(["a.jpg"], size=(160, 80))}, "drawn on a 160 x 80 image, and this one is 80 x 40"),
        ({"x.json": coco(["a.jpg"], size=(40, 80))}, "drawn on a 40 x 80 image"),
        ({"x.json": coco(["a.jpg"], BOXES[:1] * (MAX_BOXES + 1))}, f"a frame may have {MAX_BOXES}"),
        ({"x.json": coco(["a.jpg"], [("no", (1, 2, 3))])}, r"annotations\[0\].bbox"),
        ({"x.json": coco(["a.jpg"], category_id=7)}, "of category 7, which is not listed"),
        ({"x.json": coco(["a.jpg"])[:-9]}, "x.json is not COCO .*Invalid JSON"),
        ({"x.json": coco(["c.jpg"])}, "none of the images of .*x.json"),
        ({"x.json": coco(["p/a.jpg", "q/a.jpg"])}, "names p/a.jpg and q/a.jpg"),
        ({"x.json": coco(["a.jpg"]), "y.json": coco(["a.jpg"])}, "both give the boxes"),
        ({"a.xml": voc("a.jpg")[:-3]}, "a.xml is not XML"),
        ({"a.xml": voc("a.jpg").replace("4.0", "4,0")}, "object 1 has '4,0' for bndbox/ymin"),
    ],
)
def test_what_would_teach_nonsense_is_refused_by_name(tmp_path, files, cause):
    with pytest.raises(OnlearnError, match=cause):
        read(write(tmp_path, {"a.jpg": IMAGE} | files))


def test_an_image_with_no_annotation_is_no_background(tmp_path, caplog):
    files = WITHOUT_SPLITS["label studio yolo"] | images("images/c.jpg") | {"labels/d.txt": YOLO}
    assert [name for name, *_ in read(write(tmp_path, files))] == ["a", "b"]
    assert "c.jpg have no annotation" in caplog.text and "d.txt have no image" in caplog.text


def test_class_folders_and_tables_go_before_boxes(tmp_path):
    write(tmp_path / "1", images("cat/a.jpg", "dog/b.jpg") | {"cat/a.xml": voc("a.jpg")})
    write(
        tmp_path / "2",
        images("a.jpg", "b.jpg") | {"a.xml": voc("a.jpg"), "classes.txt": "a.jpg,cat\nb.jpg,dog"},
    )
    for source in "1", "2", "2/classes.txt":
        assert [item.label for item in read_splits(str(tmp_path / source))] == ["cat", "dog"]


def test_what_needs_a_label_for_each_image_refuses_boxes(tmp_path):
    with pytest.raises(OnlearnError, match="has boxes, which only `replay` and `eval` read"):
        read_splits(str(write(tmp_path, WITH_SPLITS["roboflow coco"])))


@pytest.fixture
def frames(tmp_path):
    first, second = YOLO.splitlines()
    labels = {"a.txt": first, "b.txt": first, "c.txt": YOLO, "d.txt": second, "e.txt": "", "f.txt": ""}
    write(tmp_path, images(*(f"{name}.jpg" for name in "abcdef")) | labels | {"classes.txt": LINES})
    return lambda limit=None: read_source(str(tmp_path), "train", limit=limit, with_boxes=True)


def test_a_limit_takes_whole_frames_until_each_class_has_enough(frames):
    assert [(item.content.stem, len(item.boxes)) for item in frames(1)] == [("a", 1), ("c", 2), ("e", 0)]


def test_class_after_class_a_frame_comes_once_for_each(frames):
    stream = [item for item in arrange(frames(), Order.CLASS, None, 0) if item.boxes]
    assert [item.labels for item in stream] == 2 * [{"no"}] + 3 * [{"té pot"}]
    assert [item.content.stem for item in stream if not item.complete] == ["c", "c"]
    assert Counter(arrange(frames(), Order.BLURRY, None, 0)) == Counter(
        arrange(frames(), Order.CLASS, None, 0)
    )
    for order, together in (Order.CLASS, 2), (Order.SHUFFLE, None):
        assert Counter(arrange(frames(), order, together, 0)) == Counter(frames())
