"""Renaming, relabelling, deleting and quarantining, as changes for `Store.correct` to commit.

They also reach the samples that have lost their slots and are still on disk for a checkpoint's sake.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from onlearn.trainer.storage.classes import add_class, check_room_for_class, find_class, require_class
from onlearn.trainer.storage.database import Database
from onlearn.trainer.storage.selection import Selection


class Corrected(NamedTuple):
    ids: list[int]
    """The samples that have changed class or are gone."""
    samples: int
    """How many the user would count."""


Change = Callable[[Database], Corrected]
"""One of the functions below, with its other arguments given."""


class _Row(NamedTuple):
    id: int
    class_id: int
    domain_id: int
    use: str | None
    released: int | None


def rename(database: Database, label: str, to: str) -> Corrected:
    """Onto a class that exists, it is a merge."""
    source, selection = require_class(database, label), Selection(label=label)
    target = find_class(database, to)
    if target in (None, source):
        database.rows("UPDATE classes SET label = ? WHERE id = ?", to, source)
        return Corrected([], Selection(label=to).count(database))
    rows = _rows(database, selection)
    offers = database.rows("SELECT domain, count FROM offers WHERE class = ?", source)
    seen = database.value("SELECT seen FROM classes WHERE id = ?", source)
    _move(database, rows, target)
    _add_offers(database, Counter({(target, domain): count for domain, count in offers}))
    database.rows("UPDATE classes SET seen = seen + ? WHERE id = ?", seen, target)
    database.set_note("merged", [*(database.note("merged") or []), [source, target]])
    return _finish(database, rows, {source})


def delete_class(database: Database, label: str) -> Corrected:
    class_id, rows = require_class(database, label), _rows(database, Selection(label=label))
    database.rows("DELETE FROM samples WHERE class = ?", class_id)
    return _finish(database, rows, {class_id})


def relabel(database: Database, selection: Selection, to: str) -> Corrected:
    target = find_class(database, to)
    rows = [row for row in _rows(database, selection) if row.class_id != target]
    if not rows:
        return Corrected([], 0)
    if target is None and selection.label and selection == Selection(label=selection.label):
        return rename(database, selection.label, to)
    if target is None:
        check_room_for_class(database)
        target = add_class(database, to)
    _move(database, rows, target)
    _withdraw_offers(database, rows)
    _add_offers(database, Counter((target, row.domain_id) for row in rows if row.use == "train"))
    held = "class = ? AND released IS NULL"
    if not database.value(f"SELECT count(*) FROM samples WHERE {held} AND use IS NOT 'probe'", target):
        # A class of probes alone would never be served.
        sql = f"UPDATE samples SET use = 'train', role = NULL WHERE {held} AND id = ? RETURNING class, domain"
        _add_offers(database, Counter(group for row in rows for group in database.rows(sql, target, row.id)))
    moves = [(-1, row.class_id) for row in rows] + [(len(rows), target)]
    database.each("UPDATE classes SET seen = seen + ? WHERE id = ?", moves)
    return _finish(database, rows, {target, *(row.class_id for row in rows)})


def delete_samples(database: Database, selection: Selection) -> Corrected:
    rows = _rows(database, selection)
    database.each("DELETE FROM samples WHERE id = ?", [(row.id,) for row in rows])
    _withdraw_offers(database, rows)
    return _finish(database, rows, {row.class_id for row in rows})


def quarantine(database: Database, sample_id: int) -> Corrected:
    """Its image stays, for the user to look at. Nothing else uses it again."""
    rows = _rows(database, Selection(ids=(sample_id,)))
    _withdraw_offers(database, rows)
    database.rows("UPDATE samples SET use = 'quarantined', released = NULL WHERE id = ?", sample_id)
    for table in "signatures", "embeddings", "outlines":
        database.rows(f"DELETE FROM {table} WHERE sample = ?", sample_id)
    return Corrected([row.id for row in rows], len(rows))


def _rows(database: Database, selection: Selection) -> list[_Row]:
    where, values = selection.where(database)
    sql = f"SELECT id, class, domain, use, released FROM samples WHERE {where}"
    return [_Row(*row) for row in database.rows(sql, *values)]


def _move(database: Database, rows: list[_Row], target: int) -> None:
    database.each("UPDATE samples SET class = ? WHERE id = ?", [(target, row.id) for row in rows])
    # A probe's record was made under its old label, and would pass for forgetting under the new.
    database.each("DELETE FROM best_scores WHERE probe = ?", [(row.id,) for row in rows])


def _add_offers(database: Database, offers: Counter[tuple[int, int]]) -> None:
    database.each(
        "INSERT INTO offers (class, domain, count) VALUES (?, ?, ?)"
        " ON CONFLICT DO UPDATE SET count = count + excluded.count",
        [(*group, count) for group, count in offers.items()],
    )


def _withdraw_offers(database: Database, rows: list[_Row]) -> None:
    groups = [(row.class_id, row.domain_id) for row in rows if row.use == "train"]
    database.each("UPDATE offers SET count = count - 1 WHERE class = ? AND domain = ?", groups)


def _finish(database: Database, rows: list[_Row], class_ids: set[int]) -> Corrected:
    """Those of these classes that have no sample left go too."""
    ids = [row.id for row in rows]
    in_use = {
        class_id for (class_id,) in database.rows("SELECT DISTINCT class FROM samples WHERE released IS NULL")
    }
    for class_id in class_ids - in_use:
        ids += [key for (key,) in database.rows("DELETE FROM samples WHERE class = ? RETURNING id", class_id)]
        database.rows("DELETE FROM offers WHERE class = ?", class_id)
        database.rows("DELETE FROM classes WHERE id = ?", class_id)
    return Corrected(ids, sum(row.released is None for row in rows))
