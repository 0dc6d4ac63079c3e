"""The state folder's SQLite database: its schema, its format version and its one connection."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onlearn.trainer.errors import OnlearnError, explaining_storage

FORMAT = 1
FILE_NAME = "onlearn.db"
PAGES_FREED_AT_ONCE = 500
WAL_BYTES_KEPT = 8 * 2**20  # one consolidation can grow it far past this

SCHEMA = f"""
BEGIN;
CREATE TABLE notes (key TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE classes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, label TEXT NOT NULL UNIQUE, seen INTEGER NOT NULL DEFAULT 0);
CREATE TABLE domains (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE);
CREATE TABLE samples (
    id INTEGER PRIMARY KEY AUTOINCREMENT, class INTEGER NOT NULL REFERENCES classes, domain INTEGER NOT NULL,
    role TEXT, keep INTEGER NOT NULL, use TEXT, released INTEGER, time REAL NOT NULL);
CREATE INDEX samples_waiting ON samples (id) WHERE use IS NULL;
CREATE INDEX samples_released ON samples (released) WHERE released IS NOT NULL;
-- Blobs have tables of their own, since a row that changes size is rewritten whole.
CREATE TABLE images (sample INTEGER PRIMARY KEY REFERENCES samples ON DELETE CASCADE, data BLOB NOT NULL);
CREATE TABLE signatures (sample INTEGER PRIMARY KEY REFERENCES samples ON DELETE CASCADE, data BLOB NOT NULL);
CREATE TABLE embeddings (
    sample INTEGER NOT NULL REFERENCES samples ON DELETE CASCADE, network INTEGER NOT NULL,
    row_count INTEGER NOT NULL, data BLOB NOT NULL, empty BLOB, PRIMARY KEY (sample, network));
CREATE TABLE outlines (
    sample INTEGER PRIMARY KEY REFERENCES samples ON DELETE CASCADE,
    mask BLOB NOT NULL, rim BLOB NOT NULL, shows_empty INTEGER NOT NULL);
CREATE TABLE offers (
    class INTEGER NOT NULL REFERENCES classes, domain INTEGER NOT NULL, count INTEGER NOT NULL,
    PRIMARY KEY (class, domain));
CREATE TABLE requests (sample INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE);
CREATE TABLE tensor_files (
    id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, sha256 TEXT NOT NULL, trained INTEGER NOT NULL);
CREATE TABLE snapshots (number INTEGER PRIMARY KEY, weight_files TEXT NOT NULL);
CREATE TABLE history (snapshot INTEGER PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE best_scores (
    probe INTEGER PRIMARY KEY REFERENCES samples ON DELETE CASCADE,
    best INTEGER NOT NULL, latest INTEGER NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Database:
    """Shared between threads. Every call reads its rows to the end: a half-read cursor grows the WAL."""

    def __init__(self, folder: Path, read_only: bool = False) -> None:
        self.path = folder / FILE_NAME
        self._lock = threading.RLock()
        if read_only and not self.path.is_file():
            raise OnlearnError(f"{folder} is not a state folder: make one with `onlearn run`")
        uri = f"{self.path.resolve().as_uri()}?mode={'ro' if read_only else 'rwc'}"
        if read_only and not os.access(folder, os.W_OK) and not Path(f"{self.path}-wal").exists():
            uri += "&immutable=1"  # or SQLite would want to make the log's index
        if not read_only and not self.path.exists():
            self.path.touch(0o600)  # SQLite gives its log the same permissions
        with explaining_storage(folder):
            self._connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
            found = self.value("PRAGMA user_version")
        if found > FORMAT:
            self.close()
            raise OnlearnError(
                f"{folder} has format {found} and this release reads {FORMAT}: upgrade onlearn"
            )
        self.is_empty = found == 0
        if read_only and self.is_empty:
            self.close()
            raise OnlearnError(f"{folder} is not a state folder: make one with `onlearn run`")
        if not read_only:
            self._connection.executescript(
                ("PRAGMA auto_vacuum = INCREMENTAL;" if self.is_empty else "") +
                # In WAL mode anything less than FULL can lose a commit at a power cut.
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
                # Always on, or a class that is deleted would live on in the pages of its evicted samples.
                "PRAGMA secure_delete = ON;"
                f"PRAGMA journal_size_limit = {WAL_BYTES_KEPT};" + (SCHEMA if self.is_empty else "")
            )

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """One commit. Inside another transaction, part of that one."""
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            with self._connection:
                self._connection.execute("BEGIN")
                yield

    def rows(self, sql: str, *values: Any) -> list[Any]:
        with self._lock:
            return self._connection.execute(sql, values).fetchall()

    def value(self, sql: str, *values: Any) -> Any:
        rows = self.rows(sql, *values)
        return rows[0][0] if rows else None

    def insert(self, table: str, **columns: Any) -> int:
        """Return the new row's id."""
        sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        return self.value(f"{sql} RETURNING rowid", *columns.values())

    def each(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        with self.transaction():
            self._connection.executemany(sql, rows)

    def note(self, key: str) -> Any:
        text = self.value("SELECT json FROM notes WHERE key = ?", key)
        return None if text is None else json.loads(text)

    def set_note(self, key: str, value: Any) -> None:
        if self.note(key) != value:
            self.rows("REPLACE INTO notes (key, json) VALUES (?, ?)", key, json.dumps(value))

    def empty_log(self) -> bool:
        """Erase the WAL, where deleted rows linger. Return False if another process is reading it."""
        with self._lock:
            patience = self.value("PRAGMA busy_timeout")
            self.rows("PRAGMA busy_timeout = 0")
            try:
                return not self.value("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                self.rows(f"PRAGMA busy_timeout = {patience}")

    def shrink(self) -> None:
        """Give the pages of deleted rows back to the disk, a few at a time: they pass through the WAL."""
        for _ in range(0, self.value("PRAGMA freelist_count"), PAGES_FREED_AT_ONCE):
            with self._lock:
                self._connection.executescript(f"PRAGMA incremental_vacuum({PAGES_FREED_AT_ONCE})")
            if not self.empty_log():
                return

    def close(self) -> None:
        with self._lock:
            self._connection.close()
