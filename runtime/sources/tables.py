"""A CSV of `path,label[,domain]`, or a DomainNet-style list of `path index`."""

import csv
import io
import re
from pathlib import Path, PureWindowsPath

from onlearn.runtime.sources.item import SPLITS, Item, is_image_name
from onlearn.trainer.errors import OnlearnError

SEPARATORS = ",;\t|"
HEADINGS = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath"),
    "label": ("label", "class"),
    "domain": ("domain",),
    "split": ("split",),
}
POSITIONS = {"path": 0, "label": 1, "domain": 2}
LIST_LINE = re.compile(r"(.+\.\w+) +(\d+)")

Rows = list[tuple[int, list[str]]]


def read_table(path: Path) -> list[Item]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise OnlearnError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from error
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if lines and (first := LIST_LINE.fullmatch(lines[0][1])) and is_image_name(first[1]):
        return [_listed(path, number, line) for number, line in lines]
    try:
        layouts = [_layout(_rows(text, separator)) for separator in SEPARATORS]
    except csv.Error as error:
        raise OnlearnError(f"{path} is not a CSV ({error}): correct it") from error
    columns, rows = max(layouts, key=lambda layout: sum(len(cells) > 1 for _, cells in layout[1]))
    if not rows:
        raise OnlearnError(f"{path} lists no images: write a row of path,label[,domain] for each")
    return [_item(path, number, cells, columns) for number, cells in rows]


def _rows(text: str, separator: str) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [(number, cells) for number, cells in rows if any(cells)]


def _layout(rows: Rows) -> tuple[dict[str, int], Rows]:
    """The columns and the rows of data. A title may stand above the header, which may be missing."""
    for index, (_, cells) in enumerate(rows):
        words = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
        columns = {
            key: words.index(name) for key, names in HEADINGS.items() for name in names[::-1] if name in words
        }
        if {"path", "label"} <= columns.keys():
            return columns, [row for row in rows[index + 1 :] if row[1] != cells]  # joined files repeat it
        if is_image_name(cells[0]):
            return POSITIONS, rows[index:]
    return {}, []


def _item(table: Path, number: int, cells: list[str], columns: dict[str, int]) -> Item:
    where = f"{table}, line {number}"
    row = {key: cells[index] if index < len(cells) else "" for key, index in columns.items()}
    if not row["path"] or not row["label"]:
        raise OnlearnError(
            f"{where} lacks a {'label' if row['path'] else 'path'}: fill it in, or delete the row"
        )
    split = SPLITS.get(row.get("split", "").lower())
    if "split" in row and split is None:
        raise OnlearnError(f"{where}: the split is {row['split']!r}; write train, val or test")
    return Item.of_file(_locate(table, row["path"]), row["label"], row.get("domain"), split, where)


def _listed(table: Path, number: int, line: str) -> Item:
    where = f"{table}, line {number}"
    match = LIST_LINE.fullmatch(line)
    if match is None:
        raise OnlearnError(
            f"{where} is not a path, a space and a class number, as the first line is: correct it"
        )
    # The folders name the domain and the class. Where there are none, the number is the label.
    folders = PureWindowsPath(match[1]).parts[:-1]
    label = folders[-1] if folders else match[2]
    domain = folders[-2] if len(folders) > 1 and folders[-2].lower() not in SPLITS else None
    return Item.of_file(_locate(table, match[1]), label, domain, None, where)


def _locate(table: Path, written: str) -> Path:
    return table.parent / written.replace("\\", "/")
