"""Which column of a table is what. Where that is not sure, the user is asked."""

import re
from collections.abc import Callable
from typing import NamedTuple

from onlearn.runtime.display import some_of
from onlearn.runtime.sources import headings
from onlearn.runtime.sources.headings import word
from onlearn.runtime.sources.item import SPLITS, is_image_name, names_no_class
from onlearn.runtime.sources.layout import Layout
from onlearn.runtime.sources.listed_files import class_folders
from onlearn.runtime.sources.rows import Table
from onlearn.trainer.errors import OnlearnError, SettingsError

NUMBER = re.compile(r"[-+]?\d[\d.,:/ TEe+-]*")  # dates too
CLASS_NUMBER = re.compile(r"-?\d+([.,]0+)?")
MARKS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}
FEW_ROWS = 3  # so few can all differ by chance


class Columns(NamedTuple):
    path: int
    labels: list[int]
    """One that holds the label; several, of which each row marks one; or none, if the folders say it."""
    domain: int | None
    split: int | None


def find_columns(table: Table, layout: Layout) -> Columns:
    path, label, domain = (
        None if name is None else _named(table, name)
        for name in (layout.path_column, layout.label_column, layout.domain_column)
    )
    if path is None:
        path = _path(table, [column for column in range(table.width) if column not in (label, domain)])
    others = [column for column in range(table.width) if column not in (path, label, domain)]
    if domain is None:
        domain = next(iter(_headed(table, others, headings.DOMAIN)), None)
    split = _split(table, [column for column in others if column != domain])
    others = [column for column in others if column not in (domain, split)]
    if label is not None or layout.last_folder:
        return Columns(path, [] if label is None else [label], domain, split)
    if table.header:
        return Columns(path, _by_heading(table, others), domain, split)
    return _by_position(table, Columns(path, [], domain, split), [c for c in others if table.values(c)])


def _named(table: Table, name: str) -> int:
    columns = range(table.width)
    found = [column for column in columns if table.heading(column) == name.strip()]
    found = found or (_headed(table, list(columns), word(name)) if word(name) else [])
    found = found or [column for column in columns if str(column + 1) == name]
    if len(found) != 1:
        problem = "several columns called" if found else "no column"
        raise SettingsError(f"{table.path} has {problem} {name!r}: give one of {_listing(table)}")
    return found[0]


def _headed(table: Table, columns: list[int], *words: str) -> list[int]:
    return [column for column in columns if word(table.heading(column)) in words]


def _first_headed(table: Table, columns: list[int], words: tuple[str, ...]) -> list[int]:
    return next(filter(None, (_headed(table, columns, name) for name in words)), [])


def _path(table: Table, columns: list[int]) -> int:
    with_images = [column for column in columns if any(map(is_image_name, table.values(column)))]
    found = _first_headed(table, with_images or columns, headings.PATHS) or with_images
    if len(found) > 1 and not table.header and found[0] == 0:
        return 0
    if len(found) != 1:
        raise _unsure(table, "image files", "--path-column")
    return found[0]


def _split(table: Table, columns: list[int]) -> int | None:
    """Whatever its heading, one that mostly says train, val and test. A class may be called train, too."""
    if headed := _headed(table, columns, headings.SPLIT):
        return headed[0]
    for column in reversed(columns):
        splits = [value.lower() for value in table.values(column) if value.lower() in SPLITS]
        heading, share = word(table.heading(column)), len(splits) / len(table.rows)
        is_sure = share == 1 or (share > 1 / 2 and len(set(splits)) > 1) or heading in headings.LIKELY_SPLITS
        if splits and is_sure and heading not in headings.KNOWN:
            return column
    return None


def _by_heading(table: Table, columns: list[int]) -> list[int]:
    if not (found := _first_headed(table, columns, headings.LABELS)):
        columns = [c for c in columns if not headings.BOOKKEEPING.fullmatch(word(table.heading(c)))]
        if _is_one_hot(table, columns):
            return columns
        found = _likely(table, columns)
    if len(found) != 1:
        raise _unsure(table)
    return found


def _is_one_hot(table: Table, columns: list[int]) -> bool:
    cells = ([row.cells[column].lower() for row in table.rows] for column in columns)
    if len(columns) < 2 or not all(_mostly(column, MARKS.__contains__) for column in cells):
        return False
    names = [table.heading(column) for column in columns]
    marks = [sum(MARKS.get(row.cells[column].lower(), 0) for column in columns) for row in table.rows]
    return not all(map(names_no_class, names)) and 2 * marks.count(1) >= len(marks)


def _likely(table: Table, columns: list[int]) -> list[int]:
    """Every column that has a claim to be the label."""
    texts = [column for column in columns if not _holds_numbers(table, column)]
    rivals = [column for column in texts if headings.LABEL_STEM.search(word(table.heading(column)))]
    if found := _first_headed(table, columns, headings.LIKELY_LABELS):
        return sorted({*found, *rivals, *_headed(table, columns, *headings.LIKELY_LABELS)})
    if found := _headed(table, columns, *headings.CLASS_NUMBERS):
        return found + texts
    if table.width == 2:  # the form path,label, under headings of its own
        return [
            column
            for column in texts
            if not (headings.PROVENANCE.fullmatch(word(table.heading(column))) or _is_serial(table, column))
        ]
    return []


def _by_position(table: Table, known: Columns, columns: list[int]) -> Columns:
    """With no header: path,label[,domain], or a path and numbers for which the folders have names."""
    if not columns:
        raise _unsure(table)
    label = columns[0]
    numbered = [column for column in columns if _mostly(table.values(column), CLASS_NUMBER.fullmatch)]
    folders = class_folders([row.cells[known.path] for row in table.rows])
    if numbered == columns and _agree(folders, [row.cells[label] for row in table.rows]):
        return known
    only_numbers = all(_holds_numbers(table, column) for column in columns)
    is_unclear = (
        len(columns) > (2 if known.domain is None else 1)  # more than the form has
        or (only_numbers and len(columns) > 1 and len(set(folders)) > 1)  # the folders contradict them
        or (known.path > 0 and (len(columns) > 1 or label in numbered))  # another order
        or (known.split is not None and known.split < label and len(set(table.values(known.split))) == 1)
        or (label in numbered and len(columns) > 1 and _is_no_class_number(table, label, columns[1]))
        or (label not in numbered and _holds_numbers(table, label) and _is_serial(table, label))  # measures
        or all(map(is_image_name, table.values(label)))  # masks
    )
    if is_unclear:
        raise _unsure(table)
    return known._replace(labels=[label], domain=columns[1] if columns[1:] else known.domain)


def _is_no_class_number(table: Table, numbers: int, other: int) -> bool:
    """Like a width, which is the same throughout; or like an id or an index, which tells the other column."""
    pairs = {(row.cells[numbers], row.cells[other]) for row in table.rows}
    distinct = len({number for number, _ in pairs})
    if _holds_numbers(table, other):
        return _is_serial(table, numbers)
    return distinct == 1 < len(pairs) or (distinct == len(pairs) and len(table.rows) > FEW_ROWS)


def _agree(folders: list[str], numbers: list[str]) -> bool:
    pairs = set(zip(folders, numbers, strict=True))
    is_one_to_one = len(pairs) == len(set(folders)) == len(set(numbers))
    return is_one_to_one and all(map(all, pairs)) and not all(map(names_no_class, folders))


def _holds_numbers(table: Table, column: int) -> bool:
    values = table.values(column)
    return not values or _mostly(values, NUMBER.fullmatch)


def _mostly(cells: list[str], test: Callable[[str], object]) -> bool:
    """A stray cell, such as a total or an n/a, must not change what a column is taken for."""
    return 2 * sum(bool(test(cell)) for cell in cells) > len(cells)


def _is_serial(table: Table, column: int) -> bool:
    """Like an id, it differs in every row."""
    return len(set(table.values(column))) == len(table.rows) > FEW_ROWS


def _unsure(table: Table, what: str = "labels", option: str = "--label-column") -> OnlearnError:
    return OnlearnError(
        f"it is not clear which column of {table.path} holds the {what}: "
        f"give {option} with one of {_listing(table)}"
        + (", or --last-folder if the folders are the classes" if what == "labels" else "")
    )


def _listing(table: Table) -> str:
    """With an example each, since a heading may say little, and a number nothing."""
    described = [
        f"{table.name(column)} ({next(iter(table.values(column)), 'empty')!r:.40})"
        for column in range(table.width)
    ]
    return some_of(described, 40)
