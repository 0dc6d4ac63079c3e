"""The tables that label a folder whose images lie in no class's folder."""

import logging
import os
from dataclasses import replace
from pathlib import Path

from onlearn.runtime.display import some_of
from onlearn.runtime.sources.item import Dataset, names_no_class, split_in
from onlearn.runtime.sources.layout import Layout
from onlearn.runtime.sources.tables import read_table
from onlearn.trainer.errors import OnlearnError

log = logging.getLogger(__name__)

TABLE_SUFFIXES = (".csv", ".tsv")
MOST_SOUGHT = 500


def find_label_files(root: Path, files: list[Path], images: list[Path]) -> list[Path]:
    """The tables outside the classes' folders that mention some of the images."""
    names = [os.fsencode(path.name) for path in images[:: len(images) // MOST_SOUGHT + 1]]
    tables = [path for path in files if path.suffix.lower() in TABLE_SUFFIXES and path.is_file()]
    tables = [path for path in tables if all(map(names_no_class, path.relative_to(root).parts[:-1]))]
    return [path for path in tables if any(map(path.read_bytes().__contains__, names))]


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
