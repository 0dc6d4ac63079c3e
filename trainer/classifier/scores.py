"""Accuracy and forgetting on the probes."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from onlearn.trainer.classifier.evidence import Score, accuracy_interval
from onlearn.trainer.classifier.readout import Readout
from onlearn.trainer.samples import NO_DOMAIN, Embedded, ProbeRecord, Sample
from onlearn.trainer.storage.store import Store

CLEAR_RISE = 0.25
SCORED_AT_ONCE = 2000


class Results(dict[Sample, bool]):
    """Whether each probe was classified rightly."""

    def __init__(self, answers: Iterable[tuple[Sample, int]] = ()) -> None:
        self.answers = dict(answers)
        """The id of the class that each was taken for."""
        super().__init__((probe, answer == probe.class_id) for probe, answer in self.answers.items())


def score(readout: Readout, probes: Sequence[Sample], embeddings: Mapping[int, Embedded]) -> Results:
    """The one scorer, for the guard and the log alike."""
    answers: list[int] = []
    for start in range(0, len(probes), SCORED_AT_ONCE):
        originals = [embeddings[probe.id].rows[0] for probe in probes[start : start + SCORED_AT_ONCE]]
        answers += readout.class_ids[readout.logits(np.stack(originals, dtype=np.float32)).argmax(1)].tolist()
    return Results(zip(probes, answers, strict=True))


def track(
    records: Mapping[int, ProbeRecord], now: Mapping[int, bool]
) -> tuple[float, dict[int, ProbeRecord]]:
    """One class's forgetting, on the probes that were scored before, and its new records.

    The highest of many noisy scores is above them all, so a small rise becomes the best only when the
    next score confirms it. A new probe joins the best score with its first result, which adds no forgetting.
    """
    shared = now.keys() & records.keys()
    best = {probe: records[probe].best for probe in shared}
    latest = {probe: records[probe].latest for probe in shared}
    current = {probe: now[probe] for probe in shared}

    def right(results: Mapping[int, bool]) -> int:
        return sum(results.values())

    forgetting = max(right(best) - right(current), 0) / max(len(shared), 1)
    is_clear = right(current) - right(best) >= CLEAR_RISE * len(shared)
    held = current if is_clear else min(current, latest, key=right)
    best = max(best, held, key=right)
    return forgetting, {probe: ProbeRecord(best.get(probe, result), result) for probe, result in now.items()}


def record(store: Store, served: Mapping[int, str], results: Results) -> dict[str, Any]:
    """Enter a score in the store, and return it as the forgetting log gives it. `served` are the labels."""
    records = store.derived.probe_records()
    by_class: dict[int, dict[int, bool]] = defaultdict(dict)
    by_domain: dict[int, list[bool]] = defaultdict(list)
    mistakes: dict[int, Counter[int]] = defaultdict(Counter)
    for probe, is_right in results.items():
        by_class[probe.class_id][probe.id] = is_right
        by_domain[probe.domain_id].append(is_right)
        if not is_right:
            mistakes[probe.class_id][results.answers[probe]] += 1

    classes: dict[str, dict[str, Any]] = {}
    changed: dict[int, ProbeRecord] = {}
    labels, earlier, scored_at = {**served, **store.labels()}, latest_scores(store), round(time.time(), 3)
    for class_id in sorted({*served, *by_class}):
        now = by_class[class_id]
        forgetting, updated = track(records, now)
        changed |= {probe: new for probe, new in updated.items() if new != records.get(probe)}
        shared = now.keys() & records.keys()
        since = {other["id"]: other["since"] for other in earlier.get(class_id, {}).get("taken_for", ())}
        classes[labels[class_id]] = {
            "id": class_id,
            "accuracy": _mean(list(now.values())),
            "forgetting": round(forgetting, 4) if now else None,
            "probes": len(now),
            "shared_probes": len(shared),
            "lost": sum(records[probe].best and not now[probe] for probe in shared),
            "gained": sum(now[probe] and not records[probe].best for probe in shared),
            "taken_for": [
                {"id": other, "probes": count, "since": since.get(other, scored_at)}
                for other, count in mistakes[class_id].most_common()
            ],
        }
    store.derived.save_probe_records(changed)
    store.set_note("scores", {"classes": classes})
    names = store.domains()
    domains = {
        names[domain_id]: {"accuracy": _mean(rights), "probes": len(rights)}
        for domain_id, rights in by_domain.items()
        if domain_id != NO_DOMAIN
    }
    scored = [score for score in classes.values() if score["probes"]]
    means = {key: _mean([score[key] for score in scored]) for key in ("accuracy", "forgetting")}
    return means | {"accuracy_interval": accuracy_interval(scored), "classes": classes, "domains": domains}


def scored_labels(store: Store) -> dict[int, str]:
    """By class id, as they were then."""
    return {score["id"]: label for label, score in (store.note("scores") or {}).get("classes", {}).items()}


def latest_scores(store: Store) -> dict[int, Score]:
    """By class id, since a class may have been renamed."""
    return {score["id"]: score for score in (store.note("scores") or {}).get("classes", {}).values()}


def _mean(rights: Sequence[float]) -> float | None:
    return round(sum(rights) / len(rights), 4) if rights else None
