"""The fleet's forgetting log: each device's scores on its own probes, whenever they change."""

import json
import logging
import time
from collections.abc import Mapping
from pathlib import Path

from onlearn.trainer.fleet.messages import ClassScore
from onlearn.trainer.storage.durable import append_durably, rename_durably

log = logging.getLogger(__name__)

FILE_NAME = "forgetting.jsonl"
MOST_BYTES = 64 * 2**20


class ForgettingLog:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._flagged: dict[tuple[str, str], set[str]] = {}

    def add(self, device: str, question: str, scores: Mapping[str, ClassScore]) -> None:
        if self._path.exists() and self._path.stat().st_size > MOST_BYTES:
            rename_durably(self._path, self._path.with_suffix(".1.jsonl"))
        line = {"format": 1, "time": round(time.time(), 3), "device": device, "question": question}
        classes = {label: score.model_dump() for label, score in scores.items()}
        append_durably(self._path, f"{json.dumps(line | {'classes': classes})}\n".encode())
        flagged = {label for label, score in scores.items() if score.is_forgotten}
        for label in sorted(flagged - self._flagged.get((device, question), set())):
            rival = f", and taken for {scores[label].taken_for!r}" if scores[label].taken_for else ""
            log.warning("on %s, %r of %r is being forgotten%s", device, label, question, rival)
        self._flagged[device, question] = flagged
