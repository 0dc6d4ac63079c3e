"""The commands that need no daemon: eval, export and fetch."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onlearn.export.layout import FOLDER, require_snapshots
from onlearn.runtime.cli.options import AsJson, Device, Domains, Limit, SkipDomains, SplitChoice, Target
from onlearn.runtime.display import percent, print_json, print_table, progress_bars, say
from onlearn.runtime.images import BadImage
from onlearn.runtime.settings import checked_device
from onlearn.runtime.sources.item import Item
from onlearn.runtime.sources.source import read_source
from onlearn.trainer.durable import write_durably
from onlearn.trainer.errors import OnlearnError, SettingsError

if TYPE_CHECKING:
    from onlearn.export.evaluation import Example
    from onlearn.export.snapshot import Snapshot

log = logging.getLogger(__name__)


def load_newest(target: Path, device: str) -> "Snapshot":
    from onlearn.export.snapshot import Snapshot

    return Snapshot(require_snapshots(target)[-1], device)


def evaluate(
    target: Target,
    data: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="Score on this data set, and not on the stored probes."),
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Score every kept snapshot.")] = False,
    split: SplitChoice = None,
    limit: Limit = None,
    domain: Domains = None,
    skip_domain: SkipDomains = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Score a saved snapshot."""
    from onlearn.export import evaluation
    from onlearn.export.snapshot import Snapshot

    if data is None and (split or limit or domain or skip_domain):
        raise SettingsError("--split, --limit, --domain and --skip-domain narrow a data set: give --data too")
    paths = require_snapshots(target)
    items = read_source(data, "test", split, limit, domain or (), skip_domain or ()) if data else None
    results: list[dict[str, Any]] = []
    for path in paths if every else paths[-1:]:
        if every and not path.exists():
            continue  # a running daemon has thinned it out meanwhile
        snapshot = Snapshot(path, checked_device(device))
        skipped: list[str] = []
        with progress_bars() as bars:
            if items is None:
                examples = evaluation.stored_probes(_state_of(path))
            else:
                examples = _readable(bars.track(items, description=path.name), snapshot.image_size, skipped)
            results.append(evaluation.evaluate(snapshot, examples) | {"skipped": skipped})
    if as_json:
        print_json(results if every else results[0])
    elif every:
        print_table(
            ["snapshot", "accuracy", "count"],
            [[r["snapshot"], percent(r["accuracy"]), r["count"]] for r in results],
        )
    else:
        _print_score(results[0], "images" if data else "probes")


def _state_of(snapshot: Path) -> Path:
    if snapshot.resolve().parent.name != FOLDER:
        raise OnlearnError(f"{snapshot} is outside a state folder, so it has no probes: give --data SOURCE")
    return snapshot.resolve().parent.parent


def _readable(items: Iterable[Item], size: int, skipped: list[str]) -> Iterator["Example"]:
    from onlearn.export.evaluation import Example

    for item in items:
        try:
            yield Example(item.pixels(size), item.label, item.domain)
        except BadImage as error:
            skipped.append(item.name)
            log.warning("skipped %s: %s", item.name, error)


def _print_score(result: dict[str, Any], things: str) -> None:
    say(
        "Snapshot {snapshot} is right on {accuracy:.1%} of {count:,} {things}.".format(
            **result, things=things
        )
    )
    say(
        "It calls {known:.1%} of them known. Its calibration error is {calibration_error:.3f}.".format(
            **result
        )
    )
    for heading in ("class", "domain"):
        if scores := result[f"per_{heading}"]:
            say()
            print_table(
                [heading, "accuracy", "known", "count"],
                [
                    [name, percent(s["accuracy"]), percent(s["known"]), s["count"]]
                    for name, s in scores.items()
                ],
            )
    if result["untaught"]:
        say(f"\nNever taught, and so counted as wrong: {', '.join(result['untaught'])}.")


def export(
    target: Target,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The ONNX file to write.")],
    as_json: AsJson = False,
) -> None:
    """Write a snapshot as one self-contained file."""
    from onlearn.export.standalone import standalone

    snapshot = load_newest(target, "cpu")
    if output.suffix.lower() != ".onnx" and output.exists():
        raise OnlearnError(f"{output} exists and is not an ONNX file: choose another path")
    if output.resolve().parent == snapshot.path.resolve().parent and snapshot.path.parent.name == FOLDER:
        raise OnlearnError(f"{output} is among the daemon's own snapshots: choose another folder")
    _write(output, standalone(snapshot))
    if as_json:
        print_json({"path": str(output), "snapshot": snapshot.number, "labels": snapshot.labels})
    else:
        say(f"Wrote snapshot {snapshot.number} to {output} ({output.stat().st_size / 1e6:.1f} MB).")


def fetch(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to fill.")],
    backbone: Annotated[
        str, typer.Option(envvar="ONLEARN_BACKBONE", help="dinov2-small, resnet18 or a timm model.")
    ] = "dinov2-small",
    as_json: AsJson = False,
) -> None:
    """Download a backbone, for a device that has no network."""
    from onlearn.trainer import pretrained

    data = pretrained.download(backbone).read_bytes()
    path = output / pretrained.file_name(backbone)
    _write(path, data)
    if as_json:
        print_json({"path": str(path), "backbone": backbone})
    else:
        say(f"Wrote {path}. Copy the folder to the device, and there give `onlearn run`:")
        say(f"  --backbone {backbone} --weights {output}")


def _write(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_durably(path, data)
    except OSError as error:
        raise OnlearnError(f"cannot write {path} ({error.strerror}): choose another path") from error
