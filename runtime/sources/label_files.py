"""The files that label a folder's images, which then need lie in no class's folder."""

import logging
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from onlearn.runtime.display import some_of
from onlearn.runtime.sources.columns import are_one_to_one
from onlearn.runtime.sources.item import Dataset
from onlearn.runtime.sources.layout import Layout
from onlearn.runtime.sources.places import split_in
from onlearn.runtime.sources.tables import possible_labels, read_table
from onlearn.trainer.errors import OnlearnError

log = logging.getLogger(__name__)

TABLES = (".csv", ".tsv")
LISTS = (".txt", ".lst")
WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
OTHER_ANNOTATIONS = (".json", ".jsonl", ".xml", ".parquet")
LABELS_BY_NAME = re.compile("label|annot|class|meta|truth", re.IGNORECASE)
PROSE_BY_NAME = re.compile("readme|licen[cs]e|credits|notes|sums", re.IGNORECASE)
MOST_SOUGHT = 200


class LabelFiles(NamedTuple):
    tables: list[Path]
    """Those that list some of the images."""
    unread: list[Path]
    """Those that seem to hold labels in another form."""


def find_label_files(files: list[Path], images: list[Path]) -> LabelFiles:
    sought = images[:: len(images) // MOST_SOUGHT + 1]
    names = [os.fsencode(path.name) for path in sought]
    # Tables often leave out the extension. A short stem would be found by chance.
    stems = [os.fsencode(path.stem) for path in sought if len(path.stem) > 5]
    image_stems = {path.stem for path in images}
    tables, lists, unread = list[Path](), list[Path](), list[Path]()
    for path in files:
        suffix = path.suffix.lower()
        if suffix not in (*TABLES, *LISTS, *WORKBOOKS, *OTHER_ANNOTATIONS) or PROSE_BY_NAME.search(path.stem):
            continue
        if suffix not in TABLES and path.name.partition(".")[0] in image_stems:  # one for each image
            unread.append(path)
            continue
        holds = (path.read_bytes() if path.is_file() else b"").__contains__
        if any(map(holds, names)):
            (tables if suffix in TABLES else lists if suffix in LISTS else unread).append(path)
        elif suffix in WORKBOOKS or LABELS_BY_NAME.search(path.stem) or any(map(holds, stems)):
            unread.append(path)
    return LabelFiles(tables or lists, unread)


def contradicts(table: Path, classes: dict[Path, str]) -> bool:
    """Whether it sorts the images into other groups than `classes` does, whatever it calls them."""
    try:
        columns = possible_labels(table)
    except OnlearnError:  # it is no table of images
        return False
    pairs = [{(classes[file], labels[file]) for file in labels.keys() & classes} for labels in columns]
    return bool(pairs) and not any(map(are_one_to_one, pairs))


def read_label_files(root: Path, tables: list[Path], images: list[Path], layout: Layout) -> Dataset:
    """One for the whole folder, or one for each split."""
    splits = [split_in(str(table.relative_to(root))) for table in tables]
    if len(tables) > 1 and (None in splits or len(set(splits)) < len(splits)):
        raise OnlearnError(f"{root} holds several tables: give one of {some_of(list(map(str, tables)))}")
    datasets = [read_table(table, layout) for table in tables]
    items = [
        replace(item, split=item.split or split)
        for dataset, split in zip(datasets, splits, strict=True)
        for item in dataset.items
    ]
    if unlisted := set(map(str, images)) - {item.name for item in items}:
        log.warning("%d images such as %s have no label, and are left out", len(unlisted), min(unlisted))
    return Dataset(items, " and ".join(dataset.reading for dataset in datasets))
