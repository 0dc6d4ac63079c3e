"""Classes, domains, samples and what was computed from them, as rows in the database."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onlearn.trainer import pixels
from onlearn.trainer.errors import LimitReached, UnusableSample
from onlearn.trainer.samples import NO_DOMAIN, Arrival, Embedded, Sample
from onlearn.trainer.storage.database import Database

MAX_CLASSES = 10_000
MAX_DOMAINS_PER_CLASS = 1000
REMEMBERED_REQUESTS = 100_000
ROWS_PER_COMMIT = 256  # intake shares the connection, and must not wait for a whole memory's embeddings
VECTOR_TYPE = np.dtype("<f2")

Group = tuple[int, int]
"""A class id and a domain id."""


class ClassCounts(NamedTuple):
    seen: int
    stored: int
    probes: int
    masks: int


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database

    def accept(self, arrivals: Sequence[Arrival]) -> list[int]:
        """Put samples on disk in one commit, and return their ids. A repeated request gets its first id."""
        with self.database.transaction():
            ids = [self.earlier_id(arrival.request) or self._insert(arrival) for arrival in arrivals]
            self.database.rows("DELETE FROM requests WHERE sample <= ?", self.last_id() - REMEMBERED_REQUESTS)
        return ids

    def check_limits(self, label: str, domain: str | None) -> bool:
        """Return whether the pair is new, in which case it must be accepted before the next check."""
        db = self.database
        class_id = db.value("SELECT id FROM classes WHERE label = ?", label)
        if class_id is None:
            check_room_for_class(db)
            return True
        if domain is None:
            return False
        groups = (
            "SELECT domain FROM offers WHERE class = ?1"
            " UNION ALL SELECT domain FROM samples WHERE use IS NULL AND class = ?1"
        )
        is_known = f"SELECT 1 FROM ({groups}) WHERE domain = (SELECT id FROM domains WHERE name = ?2) LIMIT 1"
        if db.value(is_known, class_id, domain):
            return False
        tags = f"SELECT count(DISTINCT domain) FROM ({groups}) WHERE domain != {NO_DOMAIN}"
        if db.value(tags, class_id) >= MAX_DOMAINS_PER_CLASS:
            raise LimitReached(
                f"{label!r} has {MAX_DOMAINS_PER_CLASS:,} domains, the most allowed: use one of them, or none"
            )
        return True

    def earlier_id(self, request: bytes | None) -> int | None:
        return self.database.value("SELECT sample FROM requests WHERE digest = ?", request)

    def _insert(self, arrival: Arrival) -> int:
        db = self.database
        class_id = db.value("UPDATE classes SET seen = seen + 1 WHERE label = ? RETURNING id", arrival.label)
        class_id = class_id or db.value("INSERT INTO classes VALUES (NULL, ?, 1) RETURNING id", arrival.label)
        sample = db.value(
            "INSERT INTO samples (class, domain, role, keep, time) VALUES (?, ?, ?, ?, ?) RETURNING id",
            *(class_id, self._domain_id(arrival.domain), arrival.role, arrival.keep, time.time()),
        )
        db.rows("INSERT INTO images VALUES (?, ?)", sample, arrival.image)
        if arrival.request is not None:
            db.rows("INSERT INTO requests VALUES (?, ?)", sample, arrival.request)
        return sample

    def _domain_id(self, name: str | None) -> int:
        if name is None:
            return NO_DOMAIN
        known = self.database.value("SELECT id FROM domains WHERE name = ?", name)
        return known or self.database.value("INSERT INTO domains (name) VALUES (?) RETURNING id", name)

    def last_id(self) -> int:
        """Ids count up from 1 with no gaps, so this is also the number of samples ever accepted."""
        return self.database.value("SELECT seq FROM sqlite_sequence WHERE name = 'samples'") or 0

    def admitted_through(self) -> int:
        """The highest id with no sample waiting for admission at or before it."""
        with self.database.transaction():
            first_waiting = self.database.value("SELECT min(id) FROM samples WHERE use IS NULL")
            return first_waiting - 1 if first_waiting else self.last_id()

    def admitted_count(self) -> int:
        with self.database.transaction():
            return self.last_id() - self.database.value("SELECT count(*) FROM samples WHERE use IS NULL")

    def mark_corrected(self) -> None:
        """A new revision, which must reach a snapshot whatever the readout and the budgets."""
        revision = (self.database.note("revision") or 0) + 1
        for note in "revision", "corrected":
            self.database.set_note(note, revision)

    def labels(self) -> dict[int, str]:
        return dict(self.database.rows("SELECT id, label FROM classes"))

    def lineages(self) -> dict[int, tuple[int, ...]]:
        """For each class, its id and those of the classes that were merged into it."""
        lineages: dict[int, tuple[int, ...]] = {class_id: (class_id,) for class_id in self.labels()}
        for source, target in reversed(self.database.note("merged") or []):
            lineages |= {key: (*ids, source) for key, ids in lineages.items() if target in ids}
        return lineages

    def domains(self) -> dict[int, str]:
        return dict(self.database.rows("SELECT id, name FROM domains"))

    def seen(self, label: str) -> int:
        return self.database.value("SELECT seen FROM classes WHERE label = ?", label) or 0

    def quarantined_count(self) -> int:
        return self.database.value("SELECT count(*) FROM samples WHERE use = 'quarantined'")

    def class_counts(self) -> dict[str, ClassCounts]:
        rows = self.database.rows(
            "SELECT label, seen, ifnull(stored, 0), ifnull(probes, 0), ifnull(masks, 0)"
            " FROM classes LEFT JOIN ("
            "  SELECT class, sum(use = 'train') AS stored, sum(use = 'probe') AS probes,"
            "  count(sample) AS masks FROM samples LEFT JOIN outlines ON sample = id"
            "  WHERE released IS NULL GROUP BY class"
            ") ON class = id ORDER BY id"
        )
        return {label: ClassCounts(*counts) for label, *counts in rows}

    def waiting(self, limit: int) -> list[Sample]:
        return self._samples("use IS NULL ORDER BY id LIMIT ?", limit)

    def to_train(self, after: int, through: int, limit: int) -> list[Sample]:
        return self._samples(
            "use = 'train' AND id > ? AND id <= ? ORDER BY id LIMIT ?", after, through, limit
        )

    def admitted(self) -> list[Sample]:
        return self._samples("use IS NOT NULL AND use != 'quarantined' ORDER BY id")

    def probes(self) -> list[Sample]:
        return self._samples("use = 'probe' AND released IS NULL ORDER BY id")

    def _samples(self, condition: str, *values: int) -> list[Sample]:
        sql = f"SELECT id, class, domain, role, keep, use, released FROM samples WHERE {condition}"
        return [Sample(*row) for row in self.database.rows(sql, *values)]

    def image(self, sample: Sample) -> np.ndarray:
        try:
            return pixels.decompress(self.image_file(sample.id))
        except ValueError as error:
            raise UnusableSample(sample.id, "has a damaged image") from error

    def image_file(self, sample_id: int) -> bytes:
        return self.database.value("SELECT data FROM images WHERE sample = ?", sample_id)

    def images(self, samples: Sequence[Sample], size: int) -> np.ndarray:
        return np.stack([pixels.resize(self.image(sample), size) for sample in samples])

    def offers(self) -> dict[Group, int]:
        return {
            (c, d): count for c, d, count in self.database.rows("SELECT class, domain, count FROM offers")
        }

    def signatures(self) -> dict[int, np.ndarray]:
        rows = self.database.rows("SELECT sample, data FROM signatures")
        return {sample: _vectors(data) for sample, data in rows}

    def save_admission(
        self, changed: Sequence[Sample], signatures: Mapping[int, np.ndarray], offers: Mapping[Group, int]
    ) -> None:
        db = self.database
        with db.transaction():
            db.each(
                "UPDATE samples SET use = ?, released = ? WHERE id = ?",
                [(sample.use, sample.released, sample.id) for sample in changed],
            )
            # No step can ever need a near copy or a dropped probe, so these need not wait for a checkpoint.
            db.each(
                "DELETE FROM samples WHERE id = ?",
                [(s.id,) for s in changed if s.released and s.use != "train"],
            )
            self.save_signatures(signatures)
            db.each("REPLACE INTO offers VALUES (?, ?, ?)", [(*group, n) for group, n in offers.items()])

    def save_signatures(self, signatures: Mapping[int, np.ndarray]) -> None:
        self.database.each(
            "REPLACE INTO signatures VALUES (?, ?)", [(i, _blob(v)) for i, v in signatures.items()]
        )

    def embeddings(self, network: int) -> dict[int, Embedded]:
        sql = "SELECT sample, row_count, data, empty FROM embeddings WHERE network = ?"
        return {
            sample: Embedded(_vectors(data).reshape(count, -1), _vectors(empty) if empty else None)
            for sample, count, data, empty in self.database.rows(sql, network)
        }

    def save_embeddings(self, network: int, embeddings: Mapping[int, Embedded]) -> None:
        items = list(embeddings.items())
        for start in range(0, len(items), ROWS_PER_COMMIT):
            self.database.each(
                "REPLACE INTO embeddings VALUES (?, ?, ?, ?, ?)",
                [
                    (sample, network, len(rows), _blob(rows), None if empty is None else _blob(empty))
                    for sample, (rows, empty) in items[start : start + ROWS_PER_COMMIT]
                ],
            )

    def keep_only_embeddings_of(self, network: int) -> None:
        stale = self.database.rows("SELECT sample, network FROM embeddings WHERE network != ?", network)
        for start in range(0, len(stale), ROWS_PER_COMMIT):
            sql = "DELETE FROM embeddings WHERE sample = ? AND network = ?"
            self.database.each(sql, stale[start : start + ROWS_PER_COMMIT])

    def purge(self, through: int) -> None:
        """Delete the samples that had lost their slots by the time that sample `through` was trained."""
        self.database.rows("DELETE FROM samples WHERE released <= ?", through)


def check_room_for_class(database: Database) -> None:
    if database.value("SELECT count(*) FROM classes") >= MAX_CLASSES:
        raise LimitReached(f"there are {MAX_CLASSES:,} classes, the most allowed: delete or merge some")


def _blob(vectors: np.ndarray) -> bytes:
    return vectors.astype(VECTOR_TYPE).tobytes()


def _vectors(blob: bytes) -> np.ndarray:
    return np.frombuffer(blob, VECTOR_TYPE)
