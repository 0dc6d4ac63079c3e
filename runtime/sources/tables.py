"""A table of paths and labels, or a DomainNet-style list of `path index`."""

import logging
import re
from pathlib import Path

from onlearn.runtime.display import some_of
from onlearn.runtime.sources.columns import MARKS, Columns, find_columns
from onlearn.runtime.sources.item import SPLITS, Dataset, Item
from onlearn.runtime.sources.layout import INFERRED, Layout
from onlearn.runtime.sources.listed_files import class_folders, domain_folders, locate
from onlearn.runtime.sources.rows import Row, Table, read_rows
from onlearn.trainer.errors import OnlearnError

log = logging.getLogger(__name__)

NO_CLASS = "unlabeled"  # the column in which Roboflow marks what nobody labelled
STRUCTURE = re.compile(r"""[\[{]\s*[{"'].*[\]}]""", re.DOTALL)


def read_table(path: Path, layout: Layout = INFERRED) -> Dataset:
    table = read_rows(path)
    columns = find_columns(table, layout)
    written = [row.cells[columns.path] for row in table.rows]
    folder, files = locate(path, written)
    labels = [_label(table, row, columns) for row in table.rows] if columns.labels else class_folders(written)
    domains = [None if columns.domain is None else row.cells[columns.domain] for row in table.rows]
    if not columns.labels and columns.domain is None and not layout.last_folder:
        domains = domain_folders(written)

    items, first_rows = [], dict[str, tuple[int, str]]()
    for row, file, label, domain in zip(table.rows, files, labels, domains, strict=True):
        where = table.where(row)
        if not (file and label):
            missing = "path" if not file else "label" if columns.labels else "folder in its path"
            raise OnlearnError(f"{where} lacks a {missing}: fill it in, or delete the row")
        if len(columns.labels) > 1 and label.lower() == NO_CLASS:
            continue
        items.append(item := Item.of_file(folder / file, label, domain, _split(table, row, columns), where))
        line, earlier = first_rows.setdefault(item.name, (row.line, item.label))
        if earlier != item.label:
            raise OnlearnError(
                f"{where} calls {file} {item.label!r}, and line {line} calls it {earlier!r}: "
                "an image has one class, so keep one row"
            )
    if not items:
        raise OnlearnError(f"every image of {path} is marked as unlabelled: label some")
    if len(items) < len(table.rows):
        log.warning("%d images of %s are marked as unlabelled, and left out", len(files) - len(items), path)
    return Dataset(items, _reading(table, columns, folder))


def _label(table: Table, row: Row, columns: Columns) -> str:
    if len(columns.labels) > 1:
        if stray := [
            row.cells[column] for column in columns.labels if row.cells[column].lower() not in MARKS
        ]:
            raise OnlearnError(f"{table.where(row)} has {stray[0]!r:.60} among its marks: write 0 or 1")
        marked = [table.heading(column) for column in columns.labels if MARKS[row.cells[column].lower()]]
        if len(marked) > 1:
            raise OnlearnError(
                f"{table.where(row)} marks {' and '.join(marked)}, and an image has one class: "
                "keep one mark, or give --label-column to learn one column's values"
            )
        return "".join(marked)
    label = row.cells[columns.labels[0]]
    if STRUCTURE.fullmatch(label):
        raise OnlearnError(
            f"{table.where(row)} has a list or a record for a label ({label!r:.60}): write one class's name"
        )
    return label


def _split(table: Table, row: Row, columns: Columns) -> str | None:
    if columns.split is None:
        return None
    written = row.cells[columns.split]
    if written.lower() not in SPLITS:
        raise OnlearnError(f"{table.where(row)}: the split is {written!r}; write train, val or test")
    return SPLITS[written.lower()]


def _reading(table: Table, columns: Columns, folder: Path) -> str:
    labels = some_of([table.name(column) for column in columns.labels])
    parts = [f"paths from column {table.name(columns.path)}"]
    if len(columns.labels) > 1:
        parts.append(f"labels from whichever of {labels} is marked")
    else:
        parts.append(f"labels from column {labels}" if labels else "labels from the paths' folders")
    for kind, column in ("domains", columns.domain), ("splits", columns.split):
        if column is not None:
            parts.append(f"{kind} from column {table.name(column)}")
    used = {columns.path, *columns.labels, columns.domain, columns.split}
    if unused := [table.name(column) for column in range(table.width) if column not in used]:
        parts.append(f"not used: {some_of(unused)}")
    if folder != table.path.parent:
        parts.append(f"files found in {folder}")
    return f"the table {table.path}{'' if table.header else ', with no header'} ({'; '.join(parts)})"
