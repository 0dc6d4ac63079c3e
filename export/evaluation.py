"""Scoring a snapshot offline."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onlearn.export.snapshot import Snapshot
from onlearn.trainer.database import Database
from onlearn.trainer.errors import OnlearnError
from onlearn.trainer.store import Store

BATCH = 8


class Example(NamedTuple):
    image: np.ndarray
    label: str
    domain: str | None


def evaluate(snapshot: Snapshot, examples: Iterable[Example]) -> dict[str, Any]:
    """Accuracy by the best-scoring class, with no rejection. An untaught class counts as wrong."""
    by_class: dict[str, list[bool]] = defaultdict(list)
    by_domain: dict[str, list[bool]] = defaultdict(list)
    remaining = iter(examples)
    while batch := list(islice(remaining, BATCH)):
        outputs = snapshot.run([example.image for example in batch])
        for example, probabilities in zip(batch, outputs.probabilities, strict=True):
            is_right = snapshot.labels[probabilities.argmax()] == example.label
            by_class[example.label].append(is_right)
            if example.domain is not None:
                by_domain[example.domain].append(is_right)
    if not by_class:
        raise OnlearnError("no image could be read, so there is nothing to score: check the source")
    return {
        "snapshot": snapshot.number,
        **_summary([is_right for rights in by_class.values() for is_right in rights]),
        "per_class": {label: _summary(by_class[label]) for label in sorted(by_class)},
        "per_domain": {domain: _summary(by_domain[domain]) for domain in sorted(by_domain)},
        "untaught": sorted(by_class.keys() - set(snapshot.labels)),
    }


def stored_probes(state: Path) -> Iterator[Example]:
    """Safe while a daemon runs."""
    with closing(Database(state, read_only=True)) as database, database.transaction():
        store = Store(database)
        probes = [] if database.is_empty else store.probes()
        if not probes:
            raise OnlearnError(f"{state} holds no probes: give --data SOURCE")
        labels, domains = store.labels(), store.domains()
        for probe in probes:
            yield Example(store.image(probe), labels[probe.class_id], domains.get(probe.domain_id))


def _summary(rights: list[bool]) -> dict[str, Any]:
    return {"accuracy": sum(rights) / len(rights), "count": len(rights)}
