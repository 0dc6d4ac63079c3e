"""Sources as other tools write them: each is read rightly, or refused with the cure."""

import json
import re
import zipfile

import pytest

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
