"""Sources as other tools write them: each is read rightly, or refused with the cure."""

import json
import re
import zipfile

import pytest
from PIL import Image

from onlearn.runtime.client.sample_files import as_files
from onlearn.runtime.sources.layout import Layout
from onlearn.runtime.sources.source import read_source, read_splits
from onlearn.trainer import OnlearnError

PETS = [("a.jpg", "dog", None, None), ("b.jpg", "horse", None, None)]


def write(root, files):
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(files[name] if isinstance(files, dict) else "")
    return root


def read(source, **layout):
    return [(i.content.name, i.label, i.domain, i.split) for i in read_splits(str(source), Layout(**layout))]


@pytest.fixture
def table(tmp_path):
    return lambda text, **layout: read(write(tmp_path, {"set.csv": text}) / "set.csv", **layout)


def as_saved(text):
    yield text
    yield text.replace(",", ";").replace("\n", "\r\n")
    yield "Labels\t\t\n\t\t\n" + text.replace(",", "\t").replace("\n", "\n\n")
    yield "\ufeffExported 3 May, 2026\n" + text.rstrip()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("image,id,choice\na.jpg,1,dog\nb.jpg,2,horse\n", PETS),
        ("filename,width,height,category\na.jpg,640,480,dog\nb.jpg,640,480,horse\n", PETS),
        (
            "path,domain,category\na.jpg,day,dog\nb.jpg,night,horse\n",
            [("a.jpg", "dog", "day", None), ("b.jpg", "horse", "night", None)],
        ),
        (
            "image_name,split,label\na.jpg,train,dog\nb.jpg,test,horse\n",
            [("a.jpg", "dog", None, "train"), ("b.jpg", "horse", None, "test")],
        ),
        ("filename, dog, horse\na.jpg, 1, 0\nb.jpg, 0, 1\n", PETS),
        (
            "train/Fruit/Lemon/a.jpg, 4, 2\ntrain/Fruit/Lime/b.jpg, 5, 2\n",
            [("a.jpg", "Lemon", "Fruit", None), ("b.jpg", "Lime", "Fruit", None)],
        ),
        (
            "train/Fruit/Lemon/a.jpg, 4, 2\ntrain/Fruit/Apple/Gala/b.jpg, 0, 0\n",
            [("a.jpg", "Lemon", None, None), ("b.jpg", "Gala", None, None)],
        ),
        ("dog/a.jpg,4.0,2.0\nhorse/b.jpg,5.0,2.0\n", PETS),
        ("dog/a.jpg 4 2\nhorse/b.jpg 5 2\n", PETS),
        ("filename, Unlabeled, dog, horse\na.jpg, 0, 1, 0\nc.jpg, 1, 0, 0\nb.jpg, 0, 0, 1\n", PETS),
        ("ID,FILE,dog,horse\n1,a.jpg,TRUE,FALSE\n2,b.jpg,,1.0\n", PETS),
        (",Class ID,Class Name,Foto\n0,7,dog,a.jpg\n1,8,horse,b.jpg\n", PETS),
        ("image,file,mask,label\n1,a.jpg,a.png,dog\n2,b.jpg,b.png,horse\n", PETS),
        ("path,label,note\na.jpg,dog,test\nb.jpg,horse,\n", PETS),
        ("Bild,Tier\na.jpg,dog\nb.jpg,horse\n", PETS),
        ("dog,a.jpg\nhorse,b.jpg\n", PETS),
        (
            "pic,Teil,target\na.jpg,Training,3\nb.jpg,valid,4\n",
            [("a.jpg", "3", None, "train"), ("b.jpg", "4", None, "val")],
        ),
        (
            "a.jpg,train,dog\nb.jpg,test,horse\n",
            [("a.jpg", "dog", None, "train"), ("b.jpg", "horse", None, "test")],
        ),
        ("a.jpg,3,day\nb.jpg,4,day\n", [("a.jpg", "3", "day", None), ("b.jpg", "4", "day", None)]),
        ("a.jpg,3,1\nb.jpg,4,1\n", [("a.jpg", "3", "1", None), ("b.jpg", "4", "1", None)]),
        ("a.jpg,train\nb.jpg,bus\n", [("a.jpg", "train", None, None), ("b.jpg", "bus", None, None)]),
    ],
)
def test_a_table_is_read_by_its_headings_and_contents(table, text, expected):
    for saved in as_saved(text):
        assert table(saved) == expected, saved


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("file,photographer,animal\na.jpg,Ann,dog\nb.jpg,Bo,horse\n", "Animal"),
        ("Bild,Breite,Tier\na.jpg,640,dog\nb.jpg,640,horse\n", "tier"),
        ("image,category,sub_category\na.jpg,pet,dog\nb.jpg,farm,horse\n", "sub category"),
        ("path,label,label\na.jpg,pet,dog\nb.jpg,farm,horse\n", "3"),
        ("path,class_id,animal\na.jpg,0,dog\nb.jpg,1,horse\n", "animal"),
        ("file,animal,sharp,blurred\na.jpg,dog,1,0\nb.jpg,horse,0,1\n", "animal"),
        ("a.jpg,640,480,dog\nb.jpg,640,480,horse\n", "4"),
        ("a.jpg,640,dog\nb.jpg,640,horse\n", "3"),
        ("1,a.jpg,dog\n2,b.jpg,horse\n", "3"),
        ("a.jpg,a.png,dog\nb.jpg,b.png,horse\n", "3"),
    ],
)
def test_an_unclear_label_is_asked_for(table, text, column):
    for saved in as_saved(text):
        with pytest.raises(OnlearnError, match=r"give --label-column with one of .*\('dog'\)"):
            table(saved)
        assert table(saved, label_column=column) == PETS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,id\na.jpg,x1\nb.jpg,x2\n", r"one of 'image' \('a.jpg'\), 'id' \('x1'\)"),
        ("path,domain\na.jpg,day\n", "--label-column"),
        ("path,set\na.jpg,train\nb.jpg,test\n", "--label-column"),
        ("path,photographer\na.jpg,Ann\n", "--label-column"),
        ("path,weight\na.jpg,120\nb.jpg,95\n", "--label-column"),
        ("path,train,test\na.jpg,1,0\nb.jpg,0,1\n", "--label-column"),
        ("a.jpg,1,dog\nb.jpg,2,dog\nc.jpg,3,cat\nd.jpg,4,cat\n", "--label-column"),
        ("dog/a.jpg,0,4\ncat/b.jpg,0,5\n", "--last-folder"),
        ("left,right,label\na.jpg,b.jpg,dog\n", "--path-column"),
        ("filename,dog,horse\na.jpg,1,0\nb.jpg,1,1\n", "line 3 marks dog and horse"),
        ("filename,dog,horse\na.jpg,1,0\nb.jpg,0,0\n", "line 3 lacks a label"),
        ("filename,dog,horse\na.jpg,1,0\nb.jpg,0,1\nc.jpg,1,0\nTotal,2,1\n", "line 5 has '2'"),
        ('image,choice\na.jpg,"{""choices"": [""dog"", ""cat""]}"\n', "line 2 has a list"),
        ("filename,class,xmin\na.jpg,dog,4\na.jpg,cat,90\n", "line 3 calls a.jpg 'cat', and line 2"),
        ("path,owner,label\na.jpg,Ann,dog\nb.jpg,Li, Bo,cat\n", "line 3 has more cells"),
        ("path,label,subset\na.jpg,dog,train\nb.jpg,dog,holdout\n", "the split is 'holdout'"),
    ],
)
def test_a_table_that_would_teach_nonsense_is_refused(table, text, cause):
    with pytest.raises(OnlearnError, match=cause):
        table(text)


def rows_of(*cells, header=""):
    return header + "".join(f"{n}.jpg,{cell}\n" for n, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["640,480", "500,375", "640,480"], "like sizes"),
        (["53,54", "42,45", "53,52"], "like sizes"),
        (["640", "1920", "640"], "like sizes"),
        (["640,dog", "800,dog", "640,cat"], "like sizes"),
        (["640x480", "800x600", "640x480"], "a size"),
        (["1,0", "0,1", "1,0"], "one for each class"),
        (["TRUE,FALSE", "FALSE,TRUE"], "one for each class"),
        (["1,0,0", "0,1,0", "0,0,1"], "no header"),
        (["2024-01-03", "2024-01-03", "2024-02-01"], "a date"),
        (["3/1/24,dog", "3/1/24,cat", "4/1/24,cat"], "a date"),
        (["20240103", "20240103", "20240201"], "a date"),
        (["1", "2", "3", "4"], "like ids"),
        (["9041", "77", "1203", "5"], "like ids"),
        (["f3a9,dog", "0c1d,dog", "77be,cat", "a001,cat"], "like ids"),
        (["dog,0.93", "cat,0.5"], "not like domains"),
    ],
)
def test_other_things_do_not_pass_for_labels_with_no_header(table, cells, cause):
    for saved in as_saved(rows_of(*cells)):
        with pytest.raises(OnlearnError, match=f"{cause}.*--label-column"):
            table(saved)


def test_the_images_own_widths_are_no_labels(table, tmp_path):
    for number, width in enumerate([50, 35, 50]):
        Image.new("RGB", (width, 20)).save(tmp_path / f"{number}.jpg")
    with pytest.raises(OnlearnError, match="like sizes"):
        table(rows_of(50, 35, 50))
    assert [label for _, label, *_ in table(rows_of(35, 50, 35))] == ["35", "50", "35"]


@pytest.mark.parametrize("header", ["", "path,label\n"])
@pytest.mark.parametrize(
    "labels",
    [
        ["5", "0", "4", "1", "9"],
        ["00014", "00033", "00014", "00042"],
        ["4011", "4065", "4011", "4065"],
        ["0", "1", "1", "0"],
        ["7", "7"],
        ["mug", "key", "pen", "cup"],
        ["rock", "none", "None", "Nan", "[red]", "2x4", "10-20"],
    ],
)
def test_names_and_class_numbers_are_labels(table, header, labels):
    assert [label for _, label, *_ in table(rows_of(*labels, header=header))] == labels


@pytest.mark.parametrize("header", ["", "path,label\n"])
def test_a_whole_number_is_one_class_however_it_is_written(table, header):
    assert [label for _, label, *_ in table(rows_of(1, 1.0, 0.0, '"1,00"', header=header))] == list("1101")


@pytest.mark.parametrize("cell", ["nan", "NaN", "#N/A", "#REF!", "<NA>", '"[0, 3]"', "[3]", "[]", '"[a, b]"'])
@pytest.mark.parametrize("layout", [{}, {"label_column": "label"}])
def test_what_cannot_be_a_label_is_refused_by_line(table, cell, layout):
    with pytest.raises(OnlearnError, match=r"line 4 (lacks a label|has a list)"):
        table(rows_of(1, 2, cell, header="path,label\n"), **layout)


@pytest.mark.parametrize("cell", ["0.5", "1.000", "1e-05", "NA", "None", "01", "1 2", "1|2", "2024-01-03"])
def test_a_doubtful_label_is_taken_once_its_column_is_named(table, cell):
    text = rows_of(1, 2, 2, cell, header="path,label\n")
    with pytest.raises(OnlearnError, match=r"line 5 has .*--label-column"):
        table(text)
    assert table(text, label_column="label")[-1][1] == cell


def test_scores_and_constants_are_no_labels(table):
    with pytest.raises(OnlearnError, match="a score"):
        table(rows_of(0.91, 0.13, 0.5, 0.77, header="path,target\n"), label_column="target")
    with pytest.raises(OnlearnError, match="--label-column"):
        table(rows_of("ok", "ok", header="path,status\n"))


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("target,is_valid", ["1,0", "0,1", "1,0"], "1 train, 0 val, 1 train"),
        ("label,is_valid", ["dog,False", "cat,True"], "dog train, cat val"),
        ("label,train", ["dog,1", "cat,0"], "dog train, cat test"),
        ("label,Is Test", ["dog,no", "cat,yes"], "dog train, cat test"),
        ("class,is_training_img", ["dog,1", "cat,0"], "dog train, cat test"),
        ("label,train,val", ["dog,1,0", "cat,0,1", "cat,0,0"], "dog train, cat val, cat test"),
        ("dog,cat,train", ["1,0,1", "0,1,0"], "dog train, cat test"),
        ("bus,car,train", ["1,0,0", "0,1,0", "0,0,1"], "bus None, car None, train None"),
        ("target,passed_test", ["1,1", "0,1", "1,0"], "1 None, 0 None, 1 None"),
    ],
)
def test_a_column_of_marks_may_give_the_split(table, header, cells, expected):
    for saved in as_saved(rows_of(*cells, header=f"file,{header}\n")):
        assert ", ".join(f"{label} {split}" for _, label, _, split in table(saved)) == expected


@pytest.mark.parametrize(
    ("header", "cells", "cause"),
    [
        ("target,background", ["1,0", "0,1"], "may be the label, or one class's column"),
        ("sick,is_valid", ["1,0", "0,1"], "--label-column"),
        ("label,train,test", ["dog,1,0", "cat,1,1"], "line 3 is not in one split"),
        ("bus,car,train", ["1,1,1", "0,0,1"], "marks a class or the split"),
    ],
)
def test_unclear_marks_are_refused(table, header, cells, cause):
    with pytest.raises(OnlearnError, match=cause):
        table(rows_of(*cells, header=f"file,{header}\n"))


def test_a_tables_paths_may_give_the_split(table, tmp_path):
    text = "seg_train/dog/a.jpg,0\nseg_test/horse/b.jpg,1\n"
    assert table(text) == [("a.jpg", "dog", None, "train"), ("b.jpg", "horse", None, "test")]
    assert read(write(tmp_path, {"train.csv": text}) / "train.csv") == PETS


def test_options_name_the_columns(table):
    text = "left,right,camera,animal\nx/a.jpg,dog/b.jpg,gate,horse\n"
    named = {"path_column": "right", "domain_column": "camera"}
    assert table(text, label_column="animal", **named) == [("b.jpg", "horse", "gate", None)]
    assert table(text, last_folder=True, **named) == [("b.jpg", "dog", "gate", None)]
    with pytest.raises(OnlearnError, match="has no column 'beast': give one of 'left'"):
        table(text, label_column="beast")


@pytest.mark.parametrize(
    "folder", ["train", "training", "images", "train/images", "images/train", "Test_set"]
)
def test_a_folder_that_only_keeps_images_is_no_class(tmp_path, folder):
    write(tmp_path, [f"{folder}/a.jpg", f"{folder}/b.jpg"])
    with pytest.raises(OnlearnError, match=r"no class folders: .* label file"):
        read(tmp_path)


@pytest.mark.parametrize(
    "folders",
    [
        "train test1",
        "train_v2",
        "train test extra",
        "images masks",
        "images depth",
        "images_001 images_002",
        "seg_train seg_test",
        "train/train test/test",
        "train/images valid/images docs",
    ],
)
def test_folders_that_only_keep_images_are_no_classes(tmp_path, folders):
    write(tmp_path, [f"{folder}/a.jpg" for folder in folders.split()])
    with pytest.raises(OnlearnError, match=r"no class folders: .*--last-folder"):
        read(tmp_path)


@pytest.mark.parametrize(
    "folders", ["part_1 part_2", "masks gloves", "photos scans", "raw ripe", "bullet_train test_tube cat dog"]
)
def test_classes_may_sound_like_storage(tmp_path, folders):
    write(tmp_path, [f"{folder}/a.jpg" for folder in folders.split()])
    assert {label for _, label, *_ in read(tmp_path)} == set(folders.split())


@pytest.mark.parametrize(
    ("images", "name", "text"),
    [
        ("part_1/a.jpg part_2/b.jpg", "meta.csv", "file,label\na.jpg,dog\nb.jpg,horse\n"),
        ("x_part1/a.jpg x_part2/b.jpg", "meta.csv", "x_part1/a.jpg,dog\nx_part2/b.jpg,horse\n"),
        ("images/a.jpg images/b.jpg masks/a.jpg masks/b.jpg", "meta.csv", "a.jpg,dog\nb.jpg,horse\n"),
        ("shots/a.jpg shots/b.jpg", "shots/metadata.csv", "file_name,label\na.jpg,dog\nb.jpg,horse\n"),
        ("shots/a.jpg shots/b.jpg", "labels.txt", "a.jpg\tdog\nb.jpg\thorse\n"),
        ("train_v2/a.jpg train_v2/b.jpg test1/c.jpg", "labels.csv", "a.jpg,dog\nb.jpg,horse\n"),
    ],
)
def test_a_label_file_goes_before_storage_folders(tmp_path, images, name, text):
    write(write(tmp_path, images.split()), {name: text})
    items = read_source(str(tmp_path), "train")
    assert [item.content for item in items] == [tmp_path / image for image in images.split()[:2]]
    assert [item.label for item in items] == ["dog", "horse"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("shots/_coco.json", '{"images": [{"file_name": "IMG_0001.jpg"}]}', "not read"),
        ("shots/metadata.jsonl", '{"file_name": "IMG_0001.jpg", "label": "dog"}', "not read"),
        ("shots/IMG_0001.txt", "0 0.5 0.5 0.2 0.2", "not read"),
        ("labels.txt", "dog\n", "not read"),
        ("sheet.csv", "id,label\nIMG_0001,dog\n", "extension"),
        ("labels.txt", "IMG_0001.jpg dog\n", "put commas"),
    ],
)
def test_a_lone_folder_is_no_class_beside_labels_that_are_not_read(tmp_path, name, text, cause):
    write(tmp_path, {"shots/IMG_0001.jpg": "", name: text})
    with pytest.raises(OnlearnError, match=f"{name}.*{cause}.*--last-folder"):
        read(tmp_path)
    assert read(tmp_path, last_folder=True) == [("IMG_0001.jpg", "shots", None, None)]


@pytest.mark.parametrize(
    ("header", "cells", "is_refused"),
    [
        ("label", ["dog", "cat", "dog"], True),
        ("animal,date", ["dog,2024", "cat,2024", "dog,2025"], True),
        ("label", ["7", "7.0", "3"], False),
        ("place,weather", ["n,sun", "n,rain", "s,sun"], False),
        ("photographer,width", ["Ann,640", "Bo,640", "Ann,800"], False),
    ],
)
def test_a_table_that_contradicts_the_folders_is_not_passed_over(tmp_path, header, cells, is_refused):
    write(tmp_path, ["north/0.jpg", "north/1.jpg", "south/2.jpg"])
    write(tmp_path, {"meta.csv": rows_of(*cells, header=f"file,{header}\n")})
    if is_refused:
        with pytest.raises(OnlearnError, match=r"meta.csv labels .* give it as SOURCE.*--last-folder"):
            read(tmp_path)
    assert [label for _, label, *_ in read(tmp_path, last_folder=is_refused)] == ["north", "north", "south"]


def test_a_name_that_lies_in_two_folders_is_not_guessed(tmp_path):
    write(tmp_path, {"part_1/a.jpg": "", "part_2/a.jpg": "", "meta.csv": "a.jpg,dog\n"})
    with pytest.raises(OnlearnError, match=r"may be part_1/a\.jpg or part_2/a\.jpg"):
        read(tmp_path)


def test_gtsrb_as_kaggle_has_it(tmp_path):
    write(tmp_path, ["Train/0/a.png", "Train/1/b.png", "Test/c.png", "Meta/0.png", "Meta/1.png"])
    listed = {"Train": "0,Train/0/a.png\n1,Train/1/b.png", "Meta": "0,Meta/0.png\n1,Meta/1.png"}
    write(tmp_path, {f"{name}.csv": f"ClassId,Path\n{rows}" for name, rows in listed.items()})
    assert [item.label for item in read_source(str(tmp_path), "train")] == ["0", "1"]


@pytest.mark.parametrize(
    "folders",
    [
        ["seg_train", "seg_test"],
        ["seg_train/seg_train", "seg_test/seg_test"],
        ["trainset", "testset"],
        ["PetsTrain", "PetsTest"],
        ["train_v2", "test1"],
    ],
)
def test_splits_may_have_longer_names(tmp_path, folders):
    write(tmp_path, [f"{folders[0]}/dog/a.jpg", f"{folders[1]}/dog/b.jpg", "seg_pred/seg_pred/c.jpg"])
    for split, name in ("train", "a.jpg"), ("test", "b.jpg"):
        assert [(i.content.name, i.label, i.domain) for i in read_source(str(tmp_path), split)] == [
            (name, "dog", None)
        ]


def test_a_domain_may_mention_a_split(tmp_path):
    write(tmp_path, ["office/dog/a.jpg", "train_station/dog/b.jpg"])
    assert [domain for *_, domain, _ in read(tmp_path)] == ["office", "train_station"]


def test_a_lone_class_is_still_a_class(tmp_path):
    write(tmp_path, {"one/mug/a.jpg": "", "one/prices.csv": "mug,3\n", "two/train/a.jpg": ""})
    assert read(tmp_path / "one") == [("a.jpg", "mug", None, None)]
    assert read(tmp_path / "two", last_folder=True) == [("a.jpg", "train", None, None)]


@pytest.mark.parametrize(
    ("folder", "name", "prefix", "split"),
    [
        ("train", "train/_classes.csv", "", "train"),
        ("training", "labels.csv", "training/", None),
        ("train", "Training_set.csv", "", "train"),
        ("shots", "labels.csv", "/data/upload/1/", None),
        (".", "labels.csv", "", None),
    ],
)
def test_a_folder_with_no_classes_is_read_by_its_label_file(tmp_path, folder, name, prefix, split):
    text = f"filename, dog, horse\n{prefix}a.jpg, 1, 0\n{prefix}b.jpg, 0, 1\n"
    write(tmp_path, {name: text, f"{folder}/a.jpg": "", f"{folder}/b.jpg": ""})
    assert read(tmp_path) == [("a.jpg", "dog", None, split), ("b.jpg", "horse", None, split)]
    assert read_splits(str(tmp_path))[0].content == tmp_path / folder / "a.jpg"


def test_each_split_has_its_own_label_file_and_images(tmp_path):
    write(tmp_path, ["train/1.jpg", "test/1.jpg"])
    write(tmp_path, {"train.csv": "1.jpg,dog\n", "test.csv": "1.jpg,horse\n"})
    [item] = read_source(str(tmp_path), "test")
    assert (item.content, item.label) == (tmp_path / "test/1.jpg", "horse")
    write(tmp_path, {"old.csv": "1.jpg,cat\n"})
    with pytest.raises(OnlearnError, match="several tables"):
        read(tmp_path)


def test_unlabelled_test_images_are_no_class(tmp_path, caplog):
    write(tmp_path, ["training_set/dog/a.jpg", "test_set/b.jpg"])
    assert read(tmp_path) == [("a.jpg", "dog", None, "train")] and "b.jpg" in caplog.text


def test_the_last_folder_as_the_class(tmp_path):
    write(tmp_path, ["train/Fruit/Apple/Gala/a.jpg", "train/Fruit/Lemon/b.jpg", "test/a/b/c/d/Leek/c.jpg"])
    (tmp_path / "train/Fruit/loop").symlink_to(tmp_path)
    with pytest.raises(OnlearnError, match="--last-folder"):
        read(tmp_path)
    assert read(tmp_path, last_folder=True) == [
        ("c.jpg", "Leek", None, "test"),
        ("a.jpg", "Gala", None, "train"),
        ("b.jpg", "Lemon", None, "train"),
    ]


def test_an_option_that_would_do_nothing_is_refused(tmp_path):
    with pytest.raises(OnlearnError, match="no label file"):
        read(write(tmp_path, ["dog/a.jpg"]), label_column="animal")
    with pytest.raises(OnlearnError, match="leave out --last-folder"):
        read("mnist", last_folder=True)


def test_a_phones_photographs_are_taken(tmp_path):
    assert [label for _, label, *_ in read(write(tmp_path, ["key/1.HEIC", "mug/2.avif"]))] == ["key", "mug"]


@pytest.mark.parametrize(("name", "cure"), [("set.ZIP", "unpack it"), ("set.xlsx", "save its sheet as CSV")])
def test_a_zip_is_refused_with_the_cure(tmp_path, name, cure):
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        archive.writestr("dog/a.jpg", b"\xff\xd8")
    with pytest.raises(OnlearnError, match=cure):
        read(tmp_path / name)


EXPORTED = [
    ("a/b", "hall: east", "train"),
    ("mug", None, "train"),
    ("MUG", "untagged", "train"),
    ("test", "val", "train"),
    ("MUG", None, "probe"),
]


@pytest.fixture
def export(tmp_path):
    samples = [
        {"id": n, "label": label, "domain": domain, "use": use, "time": 0, "image": b""}
        for n, (label, domain, use) in enumerate(EXPORTED)
    ]
    return write(tmp_path, {name: data.decode() for name, data in as_files(samples, by_domain=True)})


def exported(source):
    items = sorted(read_splits(str(source)), key=lambda item: item.content.name)
    return [(item.label, item.domain, item.role) for item in items]


def test_an_export_has_its_exact_names_and_roles(export):
    assert exported(export) == exported(export / "samples.jsonl") == EXPORTED
    assert exported(export / "test") == EXPORTED[-1:]
    assert [item.label for item in read_source(str(export), "test")] == ["MUG"]


def test_an_export_may_be_sorted_by_hand(export):
    paths = [export / json.loads(line)["path"] for line in (export / "samples.jsonl").open()]
    paths[1].rename(paths[0].with_name(paths[1].name))
    paths[2].unlink()
    assert exported(export) == [EXPORTED[0], EXPORTED[0], *EXPORTED[3:]]


def test_a_damaged_index_is_not_passed_over(export):
    (export / "samples.jsonl").write_text('{"path": "tr')
    with pytest.raises(OnlearnError, match=re.escape("samples.jsonl, line 1")):
        read(export)
