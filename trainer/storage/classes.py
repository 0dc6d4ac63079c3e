"""Finding and adding classes."""

from onlearn.trainer.errors import LimitReached, NotFound
from onlearn.trainer.storage.database import Database

MAX_CLASSES = 10_000


def find_class(database: Database, label: str) -> int | None:
    return database.value("SELECT id FROM classes WHERE label = ?", label)


def require_class(database: Database, label: str) -> int:
    if (found := find_class(database, label)) is None:
        raise NotFound(f"there is no class {label!r}: `onlearn classes` lists them")
    return found


def check_room_for_class(database: Database, new: int = 1) -> None:
    if database.value("SELECT count(*) FROM classes") + new > MAX_CLASSES:
        raise LimitReached(f"{MAX_CLASSES:,} classes are the most allowed: delete or merge some")


def add_class(database: Database, label: str) -> int:
    return database.insert("classes", label=label)
