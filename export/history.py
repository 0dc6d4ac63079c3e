"""The forgetting log. The database holds it, and `forgetting.jsonl` is a copy for other programs."""

import json
import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from onlearn.export.retention import evenly, to_drop
from onlearn.trainer.errors import DiskFull, explaining_storage
from onlearn.trainer.storage.database import Database
from onlearn.trainer.storage.durable import append_durably, write_durably

log = logging.getLogger(__name__)

FILE_NAME = "forgetting.jsonl"
MOST_SUMMARIES = 200
MOST_LINES = 2000
LINES_AFTER_THINNING = 1500  # well below, since thinning rewrites the file


class History:
    def __init__(self, folder: Path, database: Database) -> None:
        self.path, self.database = folder / FILE_NAME, database
        self._is_stale = False
        if self._mend_file():
            log.warning("%s was torn or incomplete, and is written again from the database", self.path)

    def latest(self) -> dict[str, Any] | None:
        text = self.database.value("SELECT json FROM history ORDER BY snapshot DESC LIMIT 1")
        return json.loads(text) if text else None

    def summaries(self, numbers: Collection[int] | None = None) -> list[dict[str, Any]]:
        """The lines of these snapshots, or an even spread of all, with a count in place of the classes."""
        if numbers is None:
            logged = [number for (number,) in self.database.rows("SELECT snapshot FROM history ORDER BY 1")]
            numbers = evenly(logged, MOST_SUMMARIES)
        keys = ("snapshot", "time", "samples", "network", "accuracy", "forgetting")
        paths = ", ".join(f"'$.{key}'" for key in keys)
        rows = self.database.rows(
            f"SELECT json_extract(json, {paths}), (SELECT count(*) FROM json_each(history.json, '$.classes'))"
            " FROM history WHERE snapshot IN (SELECT value FROM json_each(?)) ORDER BY snapshot",
            json.dumps(list(numbers)),
        )
        return [dict(zip(keys, json.loads(values), strict=True), classes=count) for values, count in rows]

    def commit(self, line: dict[str, Any]) -> None:
        self.database.rows("INSERT INTO history VALUES (?, ?)", line["snapshot"], _encode(line))

    def expose(self, line: dict[str, Any], kept_snapshots: Collection[int]) -> None:
        """Add a committed line to the file."""
        numbers = [number for (number,) in self.database.rows("SELECT snapshot FROM history ORDER BY 1")]
        if len(numbers) - len(kept_snapshots) > MOST_LINES:
            dropped = to_drop(numbers, LINES_AFTER_THINNING + len(kept_snapshots), kept_snapshots)
            self.database.each("DELETE FROM history WHERE snapshot = ?", [(number,) for number in dropped])
            self._is_stale = True
        if self._is_stale:
            self._mend_file()
        else:
            self._write(append_durably, f"{_encode(line)}\n".encode())

    def _mend_file(self) -> bool:
        """Return whether it had lines that were torn or lost."""
        rows = self.database.rows("SELECT json FROM history ORDER BY snapshot")
        data = "".join(f"{text}\n" for (text,) in rows).encode()
        found = self.path.read_bytes() if self.path.exists() else None
        if found != data:
            self._write(write_durably, data)
        return (found or b"") != data

    def _write(self, write: Callable[[Path, bytes], None], data: bytes) -> None:
        """A copy that finds no room can wait for the next line."""
        self._is_stale = True
        with suppress(DiskFull), explaining_storage(self.path.parent):
            write(self.path, data)
            self._is_stale = False


def _encode(line: dict[str, Any]) -> str:
    return json.dumps(line, separators=(",", ":"))
