"""Reading a SOURCE of any kind, and narrowing it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from onlearn.runtime.sources.folders import read_folder
from onlearn.runtime.sources.item import Item, is_image_name
from onlearn.runtime.sources.named import NAMES, read_named
from onlearn.runtime.sources.tables import read_table
from onlearn.trainer.errors import OnlearnError
from onlearn.trainer.samples import clean_domain


def read_source(
    source: str,
    default_split: str,
    split: str | None = None,
    limit: int | None = None,
    domains: Sequence[str] = (),
    skip_domains: Sequence[str] = (),
) -> list[Item]:
    """The items in the source's own order; with `domains`, domain after domain in theirs."""
    items = _in_split(_read(source, split or default_split), source, default_split, split)
    return narrowed(items, source, limit, domains, skip_domains)


def read_splits(source: str) -> list[Item]:
    """Of every split."""
    is_named = not Path(source).exists()
    return _read(source, "train") + (_read(source, "test") if is_named else [])


def narrowed(
    items: list[Item], source: str, limit: int | None, domains: Sequence[str], skip_domains: Sequence[str]
) -> list[Item]:
    present = {item.domain for item in items}
    wanted, skipped = ([clean_domain(name) for name in names] for names in (domains, skip_domains))
    for name in (*wanted, *skipped):
        if name not in present:
            listing = ", ".join(sorted(filter(None, present))) or "none"
            raise OnlearnError(f"{source} has no domain {name!r}: its domains are {listing}")
    items = [item for item in items if item.domain not in skipped and (not wanted or item.domain in wanted)]
    if not items:
        raise OnlearnError(f"--skip-domain leaves nothing of {source}: skip fewer")
    if wanted:
        items.sort(key=lambda item: wanted.index(item.domain))
    return first_by_name(items, limit)


def _read(source: str, split: str) -> list[Item]:
    path = Path(source)
    try:
        if path.is_dir():
            return read_folder(path)
        if path.exists() and not is_image_name(source):
            return read_table(path)
    except OSError as error:
        raise OnlearnError(
            f"cannot read {error.filename} ({error.strerror}): check its permissions"
        ) from error
    name = source.lower().removeprefix("torchvision:")
    if name in NAMES:
        return read_named(name, split)
    problem = "is a single image" if path.exists() else "does not exist"
    raise OnlearnError(f"{source} {problem}: give a folder, a CSV, a list file or one of {', '.join(NAMES)}")


def _in_split(items: list[Item], source: str, default: str, asked: str | None) -> list[Item]:
    present = sorted({item.split for item in items if item.split})
    if not present:
        if asked:
            raise OnlearnError(f"{source} has no splits: leave out --split")
        return items
    if (asked or default) not in present:
        raise OnlearnError(f"{source} has no {asked or default} split: give --split {' or '.join(present)}")
    return [item for item in items if item.split == (asked or default)]


def first_by_name(items: list[Item], limit: int | None) -> list[Item]:
    """Of each class, domain and split."""
    if limit is None:
        return items
    taken: Counter[tuple[str | None, ...]] = Counter()
    chosen = []
    for index in sorted(range(len(items)), key=lambda index: items[index].name):
        group = items[index].label, items[index].domain, items[index].split
        taken[group] += 1
        if taken[group] <= limit:
            chosen.append(index)
    return [items[index] for index in sorted(chosen)]
