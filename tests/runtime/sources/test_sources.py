import struct
import unicodedata
from collections import Counter

import numpy as np
import pytest

from onlearn.runtime.sources.item import Item
from onlearn.runtime.sources.orders import Order, arrange
from onlearn.runtime.sources.source import read_source
from onlearn.trainer import OnlearnError


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def read(source, default="train", **options):
    return [
        (item.content.name, item.label, item.domain) for item in read_source(str(source), default, **options)
    ]


def test_a_folder_as_people_have_it(tmp_path):
    decomposed = unicodedata.normalize("NFD", "crème brûlée")
    touch(tmp_path, f"{decomposed}/IMG 1.JPG", "cat/a.Png", "cat/._a.Png", "cat/.DS_Store", "cat/Thumbs.db")
    touch(
        tmp_path, ".DS_Store", "README.txt", "cover.jpg", "__MACOSX/cat/a.png", "cat/.ipynb_checkpoints/a.png"
    )
    assert read(tmp_path) == [("a.Png", "cat", None), ("IMG 1.JPG", "crème brûlée", None)]


@pytest.mark.parametrize(
    ("layout", "domain"),
    [("{}/cat", None), ("cat/{}", None), ("{}/photo/cat", "photo"), ("photo/{}/cat", "photo")],
)
def test_splits_are_never_domains(tmp_path, layout, domain):
    touch(tmp_path, *(f"{layout.format(split)}/{split}.png" for split in ("Train", "valid", "test")))
    assert read(tmp_path) == [("Train.png", "cat", domain)]
    assert read(tmp_path, "test") == [("test.png", "cat", domain)]
    assert read(tmp_path, split="val") == [("valid.png", "cat", domain)]


def test_a_class_may_be_called_train(tmp_path):
    assert read(touch(tmp_path, "bus/1.png", "train/2.png")) == [
        ("1.png", "bus", None),
        ("2.png", "train", None),
    ]


def test_a_lone_split_inside_each_class_is_still_a_split(tmp_path):
    assert read(touch(tmp_path, "key/train/1.png", "mug/train/2.png")) == [
        ("1.png", "key", None),
        ("2.png", "mug", None),
    ]


def test_photographs_that_cannot_be_read_are_named(tmp_path, caplog):
    assert read(touch(tmp_path, "key/1.png", "mug/2.DNG")) == [("1.png", "key", None)]
    assert "2.DNG" in caplog.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.jpg,mug,train\nb.jpg,key,test\n", [("a.jpg", "mug", None)]),
        ("Photos, 2026\na.dng,mug\nb.jpg,key\n", [("a.dng", "mug", None), ("b.jpg", "key", None)]),
        ("images/a.jpg 0\nimages/b.jpg 1\n", [("a.jpg", "0", None), ("b.jpg", "1", None)]),
    ],
)
def test_a_table_with_no_header_is_not_misread(tmp_path, text, expected):
    (tmp_path / "set.txt").write_text(text)
    assert read(tmp_path / "set.txt") == expected


def test_limit_and_domains(tmp_path):
    touch(tmp_path, *(f"{domain}/cat/{n}.png" for domain in "abc" for n in (3, 1, 2)))
    assert read(tmp_path, limit=1, domains=["c", "a"]) == [("1.png", "cat", "c"), ("1.png", "cat", "a")]
    assert {domain for *_, domain in read(tmp_path, skip_domains=["b"])} == {"a", "c"}


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        (["notes.txt"], {}, "holds no images"),
        (["a.png"], {}, "no class folders"),
        (["cat/a.png", "cat/old/b.png"], {}, "different depths"),
        (["a/b/c/d.png"], {}, "is not at class/image"),
        (["val/cat/a.png"], {}, "has no train split: give --split val"),
        (["cat/a.png"], {"split": "test"}, "has no splits"),
        (["photo/cat/a.png"], {"skip_domains": ["phot"]}, "no domain 'phot': its domains are photo"),
    ],
)
def test_an_unclear_folder_is_explained(tmp_path, files, options, cause):
    with pytest.raises(OnlearnError, match=cause):
        read(touch(tmp_path, *files), **options)


@pytest.mark.parametrize(
    "text",
    [
        "path,label,domain\nx/a 1.png,café,day\nb.JPG,dog,\n",
        "x/a 1.png,café,day\nb.JPG,dog\n",
        "\ufeffPath;Label;Domain\r\nx\\a 1.png;café;day\r\n;;\r\nb.JPG;dog;\r\n",
        "My photos, 2026\n\nDOMAIN\tClass\tFile name\tnote\nday\tcafé\tx/a 1.png\tok, so\n\tdog\tb.JPG\t\n",
        'sep=,\n"path", "label", "domain"\n"x/a 1.png", " café ", "day"\npath,label,domain\nb.JPG,dog,',
    ],
)
def test_a_csv_as_spreadsheets_save_it(tmp_path, text):
    (tmp_path / "set.CSV").write_bytes(text.encode())
    assert read(tmp_path / "set.CSV") == [("a 1.png", "café", "day"), ("b.JPG", "dog", None)]
    assert read_source(str(tmp_path / "set.CSV"), "train")[0].content == tmp_path / "x/a 1.png"


def test_a_label_that_ends_in_a_number_does_not_make_a_csv_a_list(tmp_path):
    (tmp_path / "set.csv").write_text("a.png,part 1\nb.png,v1.png 2\n")
    assert read(tmp_path / "set.csv") == [("a.png", "part 1", None), ("b.png", "v1.png 2", None)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"path,label\na.png,cat\nb.png,\n", "line 3 lacks a label"),
        ("path,label\na.png,café\n".encode("cp1252"), "not UTF-8"),
        (b"path,label\n", "lists no images"),
        (b"a.png 0\nb.png\n", "line 2 is not a path"),
    ],
)
def test_a_faulty_table_is_explained(tmp_path, content, cause):
    (tmp_path / "set.csv").write_bytes(content)
    with pytest.raises(OnlearnError, match=cause):
        read(tmp_path / "set.csv")


def test_a_domainnet_list(tmp_path):
    (tmp_path / "clipart_train.txt").write_text(
        "clipart/hot air balloon/a.jpg 0\n\nclipart/zebra/b.jpg 344\n"
    )
    assert read(tmp_path / "clipart_train.txt") == [
        ("a.jpg", "hot air balloon", "clipart"),
        ("b.jpg", "zebra", "clipart"),
    ]


def test_a_torchvision_set_by_name(tmp_path, monkeypatch):
    raw = tmp_path / "MNIST/raw"
    raw.mkdir(parents=True)
    for prefix, digits in ("train", [7, 2]), ("t10k", [4]):
        images = struct.pack(">4I", 2051, len(digits), 28, 28) + np.repeat(np.uint8(digits), 784).tobytes()
        (raw / f"{prefix}-images-idx3-ubyte").write_bytes(images)
        (raw / f"{prefix}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2I", 2049, len(digits)) + bytes(digits)
        )
    monkeypatch.setenv("ONLEARN_DATASETS", str(tmp_path))
    assert [(item.label, item.pixels()[0, 0, 2]) for item in read_source("MNIST", "train")] == [
        ("7", 7),
        ("2", 2),
    ]
    assert [item.label for item in read_source("mnist", "test")] == ["4"]


@pytest.mark.parametrize(
    ("name", "files", "names", "coarse"),
    [
        (
            "cifar10",
            [f"cifar-10-batches-bin/data_batch_{n}.bin" for n in range(1, 6)],
            "batches.meta.txt",
            [],
        ),
        ("cifar100", ["cifar-100-binary/train.bin"], "fine_label_names.txt", [19]),
    ],
)
def test_cifar_is_read_from_its_binary_edition(name, files, names, coarse, tmp_path, monkeypatch):
    planes = np.random.default_rng(0).integers(0, 256, (3, 32, 32), np.uint8)
    for path in (tmp_path / file for file in files):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"".join(bytes([*coarse, label]) + planes.tobytes() for label in (1, 0)))
    path.with_name(names).write_text("apple\naquarium_fish\n\n")
    monkeypatch.setenv("ONLEARN_DATASETS", str(tmp_path))
    items = read_source(name, "train")
    assert [item.label for item in items] == ["aquarium_fish", "apple"] * len(files)
    assert items[1].pixels()[3, 5].tolist() == planes[:, 3, 5].tolist()
    path.write_bytes(bytes(100))
    with pytest.raises(OnlearnError, match="damaged"):
        read_source(name, "train")


ITEMS = [
    Item(f"{d}/{c}/{n}", str(c), d, None, None)
    for d in ("night", "day")
    for c in range(20)
    for n in range(25)
]


@pytest.mark.parametrize("order", Order)
def test_an_order_is_a_seeded_permutation(order):
    arranged = arrange(ITEMS, order, None, 1)
    assert Counter(arranged) == Counter(ITEMS)
    assert arranged == arrange(ITEMS, order, None, 1)
    assert (arranged == arrange(ITEMS, order, None, 2)) == (order == Order.FILE)


def test_class_and_domain_orders():
    by_class = [int(item.label) for item in arrange(ITEMS, Order.CLASS, 3, 0)]
    assert [label // 3 for label in by_class] == sorted(label // 3 for label in by_class)
    assert by_class[:150] != sorted(by_class[:150])
    assert [item.domain for item in arrange(ITEMS, Order.DOMAIN, None, 0)] == ["night"] * 500 + ["day"] * 500


def test_the_blurry_order_keeps_half_of_the_classes_in_one_task():
    labels = np.array([item.label for item in arrange(ITEMS, Order.BLURRY, None, 0)]).reshape(5, 200)
    per_task = np.array([(labels == str(label)).sum(1) for label in range(20)])
    assert (per_task.max(1) == 50).sum() == 10
    assert per_task.max(1).min() >= 45
