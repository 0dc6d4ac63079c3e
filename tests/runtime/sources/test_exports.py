"""Reading what `samples export` wrote."""

import json
import re

import pytest
from source_files import read, write

from onlearn.runtime.client.sample_files import as_files
from onlearn.runtime.sources.source import read_source, read_splits
from onlearn.trainer import OnlearnError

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
