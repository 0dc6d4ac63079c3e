"""Writing samples out as folders of images that `onlearn replay` reads."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from onlearn.runtime.sources.item import EXPORT_INDEX, EXPORTED_FRAMES, EXPORTED_UNKNOWNS, SPLITS
from onlearn.trainer.storage.durable import digest

UNSAFE = re.compile(r"""[/\\:*?"<>|]|^[.\s]|^__|[.\s]$""")
RESERVED = {
    *SPLITS,
    "con",
    "prn",
    "aux",
    "nul",
    *(f"{port}{n}" for port in ("com", "lpt") for n in range(10)),
}
LONGEST_NAME_BYTES = 200
UNTAGGED = "untagged"


class _FolderNames(dict[str, str]):
    """Safe on any file system, and distinct even where letter case is ignored."""

    def __missing__(self, name: str) -> str:
        safe = UNSAFE.sub("_", name.encode()[:LONGEST_NAME_BYTES].decode(errors="ignore"))
        taken = RESERVED | {folder.casefold() for folder in self.values()}
        folder, number = safe, 1
        while folder.casefold() in taken:
            folder = f"{safe} ({(number := number + 1)})"
        self[name] = folder
        return folder


def as_files(samples: Iterable[dict[str, Any]], by_domain: bool) -> Iterator[tuple[str, bytes]]:
    """Relative paths and contents. Probes go under `test`. The index, last, has the names exactly."""
    classes, domains, lines = _FolderNames(), _FolderNames(), []
    frames: set[str] = set()
    for sample in samples:
        folders = ["test" if sample["use"] == "probe" else "train"]
        folders += [domains[sample["domain"] or UNTAGGED]] if by_domain else []
        folders = [EXPORTED_UNKNOWNS] if sample["label"] is None else [*folders, classes[sample["label"]]]
        path = "/".join([*folders, f"{sample['id']:08}{_suffix(sample['image'])}"])
        line = {"path": path} | {key: sample[key] for key in ("id", "label", "domain", "time")}
        yield path, sample["image"]
        if frame := sample.get("frame"):
            line["frame"] = name = f"{EXPORTED_FRAMES}/{digest(frame)[:16]}{_suffix(frame)}"
            line["box"] = [round(side, 2) for side in sample["box"]]
            if name not in frames:
                frames.add(name)
                yield name, frame
        lines.append(json.dumps(line))
    yield EXPORT_INDEX, "".join(f"{line}\n" for line in lines).encode()


def _suffix(image: bytes) -> str:
    return ".png" if image.startswith(b"\x89PNG") else ".jpg"
