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
LIST_LINE = re.compile(r"(.+\.\w+) +(\d+)")

Rows = list[tuple[int, list[str]]]


def read_table(path: Path) -> list[Item]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise OnlearnError(
            f"{path} is not UTF-8 text: save a table as CSV UTF-8, and a video as frames"
        ) from error
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if lines and (first := LIST_LINE.fullmatch(lines[0][1])) and is_image_name(first[1]):
        return _read_list(path, lines)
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
            # An earlier row that names a file of another kind is data too, and no title.
            start = next(i for i, (_, row) in enumerate(rows) if i == index or _names_a_file(row))
            is_split = all(len(row) > 2 and row[2].lower() in SPLITS for _, row in rows[start:])
            return {"path": 0, "label": 1, "split" if is_split else "domain": 2}, rows[start:]
    return {}, []


def _names_a_file(cells: list[str]) -> bool:
    return len(cells) > 1 and bool(cells[1]) and bool(re.search(r"\.[A-Za-z]\w{1,3}$", cells[0]))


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


def _read_list(table: Path, lines: list[tuple[int, str]]) -> list[Item]:
    entries = []
    for number, line in lines:
        match = LIST_LINE.fullmatch(line)
        if match is None:
            raise OnlearnError(
                f"{table}, line {number} is not a path and a class number, as the first is: correct it"
            )
        entries.append((number, match[1], PureWindowsPath(match[1]).parts[:-1], match[2]))
    # The folders name the class and the domain, provided that they agree with the numbers.
    pairs = {(folders[-1] if folders else None, index) for *_, folders, index in entries}
    names = {name for name, _ in pairs}
    folders_agree = None not in names and len(pairs) == len(names) == len({index for _, index in pairs})
    items = []
    for number, written, folders, index in entries:
        has_domain = folders_agree and len(folders) > 1 and folders[-2].lower() not in SPLITS
        label, domain = folders[-1] if folders_agree else index, folders[-2] if has_domain else None
        items.append(Item.of_file(_locate(table, written), label, domain, None, f"{table}, line {number}"))
    return items


def _locate(table: Path, written: str) -> Path:
    return table.parent / written.replace("\\", "/")
