"""The paths in a table: what their folders say, and where their files are."""

import os
import re
from pathlib import Path

from onlearn.runtime.sources.item import SPLITS, names_no_class, split_in

ELSEWHERE = re.compile(r"/|\w+:/")  # an absolute path or a URL
MOST_TRIED = 50


def class_folders(paths: list[str]) -> list[str]:
    """Empty for a path that has no folder."""
    return [names[-1] if names else "" for names in _named_folders(paths)]


def domain_folders(paths: list[str]) -> list[str | None]:
    """The folder above each class's. Paths of several depths are a taxonomy, which has no domains."""
    folders = _named_folders(paths)
    if len({len([name for name in names[:-1] if name.lower() not in SPLITS]) for names in folders}) > 1:
        return [None] * len(paths)
    return [names[-2] if names[1:] and not names_no_class(names[-2]) else None for names in folders]


def _named_folders(paths: list[str]) -> list[list[str]]:
    """The innermost folder is a class, even one called train, unless all of them are splits."""
    folders = [[name for name in re.split(r"[/\\]", path)[:-1] if name.strip(".")] for path in paths]
    ends_in_split = all(names and names[-1].lower() in SPLITS for names in folders)
    return [names[:-1] for names in folders] if ends_in_split else folders


def locate(table: Path, paths: list[str]) -> tuple[Path, list[str]]:
    """The folder that the paths start from, and the paths. It is the table's own, if they are there."""
    paths = [written.replace("\\", "/") for written in paths]
    if any(_exist(table.parent, paths)):
        return table.parent, paths
    # A labelling tool writes the paths that the files have on its server.
    names = [written.rpartition("/")[2] for written in paths]
    is_elsewhere = all(map(ELSEWHERE.match, paths)) and len(set(names)) == len(set(paths))
    relative = names if is_elsewhere else paths
    folders = [table.parent, *filter(os.path.isdir, table.parent.iterdir())]
    holding = [folder for folder in folders if all(_exist(folder, relative))]
    if split := split_in(table.stem):  # splits often number their files alike
        holding = [folder for folder in holding if split_in(folder.name) in (split, None)]
    return (holding[0], relative) if len(holding) == 1 else (table.parent, paths)


def _exist(folder: Path, paths: list[str]) -> list[bool]:
    # Unlike Path's, this test raises nothing for a name that is too long.
    return [os.path.isfile(folder / path) for path in paths[:: len(paths) // MOST_TRIED + 1]]  # noqa: PTH113
