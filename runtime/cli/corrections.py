"""The commands that list and correct what a daemon has learned: classes, samples and snapshots."""

import math
import re
import sys
import time
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from onlearn.runtime import endpoints
from onlearn.runtime.cli.live import print_classes
from onlearn.runtime.cli.options import AsJson, Learn, Predict
from onlearn.runtime.client import Chosen, Client
from onlearn.runtime.display import clock, count, percent, print_json, print_table, say
from onlearn.trainer.errors import OnlearnError, SettingsError

TIMEOUT_SECONDS = 3
UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}

Label = Annotated[str, typer.Argument(metavar="CLASS")]
NewLabel = Annotated[str, typer.Argument(metavar="NEW_CLASS")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
Ids = Annotated[
    list[int] | None, typer.Argument(metavar="[ID]...", min=1, max=2**63 - 1, help="Only these samples.")
]
OfClass = Annotated[str | None, typer.Option("--class", metavar="CLASS", help="Only this class's.")]
Since = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Only from this time on: 2026-03-01T14:30, or 10m ago as 10m."),
]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Only before this time.")]

classes, samples, snapshots = (
    typer.Typer(invoke_without_command=True, rich_markup_mode=None) for _ in range(3)
)


def _typed(context: typer.Context) -> set[str]:
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return {name for name, source in sources.items() if source and source.name == "COMMANDLINE"}


def _client(context: typer.Context, learn: str, predict: str) -> Client:
    """The endpoints may come before a subcommand's name. Any other option there would be ignored."""
    early = _typed(context.parent) if context.parent else set()
    if early - {"learn", "predict"}:
        raise SettingsError(f"options before `{context.info_name}` are for listing: put its own after it")
    if context.parent and "learn" in early - _typed(context):
        learn = context.parent.params["learn"]
    return context.with_resource(Client(learn, predict, timeout=TIMEOUT_SECONDS))


def _time(text: str | None) -> float | None:
    if text is None:
        return None
    if ago := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", text):
        return time.time() - float(ago[1]) * UNIT_SECONDS[ago[2]]
    if re.fullmatch(r"\d{9,}(\.\d+)?", text):
        return float(text)
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise SettingsError(
            f"{text!r} is not a time: write 2026-03-01T14:30, Unix seconds, or an age such as 10m"
        ) from None


def _chosen(ids: list[int] | None, label: str | None, since: str | None, until: str | None) -> Chosen:
    return Chosen(ids=ids or None, label=label, since=_time(since), until=_time(until))


def _narrowed(chosen: Chosen) -> Chosen:
    if all(value is None for value in chosen.values()):
        raise SettingsError("no samples are named: give ids, --class, --since or --until")
    return chosen


def _confirm(question: str, yes: bool) -> None:
    if not yes:
        print(f"{question} This cannot be undone. [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise OnlearnError("nothing was changed: answer y, or give --yes")


def _report(reply: dict[str, Any], done: str, as_json: bool) -> None:
    if as_json:
        print_json(reply)
    elif pinned := reply.get("pinned"):
        say(f"{done} Snapshot {pinned} stays in service until `onlearn snapshots unpin`.")
    elif reply["snapshot"]:
        say(f"{done} Snapshot {reply['snapshot']} is in service.")
    else:
        say(f"{done} No snapshot is in service.")


def _samples(number: int) -> str:
    return count(number, "sample", "samples")


@classes.callback()
def list_classes(
    context: typer.Context,
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    as_json: AsJson = False,
) -> None:
    """List, rename, merge and delete classes."""
    if not context.invoked_subcommand:
        (print_json if as_json else print_classes)(_client(context, learn, predict).status()["classes"])


@classes.command("rename")
def rename_class(
    context: typer.Context,
    label: Label,
    to: NewLabel,
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    as_json: AsJson = False,
) -> None:
    """Rename a class. Onto one that exists, it is a merge."""
    client = _client(context, learn, predict)
    is_merge = to != label and to in client.status()["classes"]
    _report(
        client.rename_class(label, to),
        f"Merged {label} into {to}." if is_merge else f"Renamed {label} to {to}.",
        as_json,
    )


@classes.command("delete")
def delete_class(
    context: typer.Context,
    label: Label,
    yes: Yes = False,
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    as_json: AsJson = False,
) -> None:
    """Delete a class, and erase its samples."""
    client = _client(context, learn, predict)
    _confirm(f"Delete {label} and its {_samples(client.count_samples(label=label))}?", yes)
    reply = client.delete_class(label)
    _report(reply, f"Deleted {label} and its {_samples(reply['samples'])}.", as_json)


@samples.callback()
def list_samples(
    context: typer.Context,
    label: OfClass = None,
    since: Since = None,
    until: Until = None,
    suspect: Annotated[
        bool, typer.Option("--suspect", help="Those most likely to be mislabelled, not the newest.")
    ] = False,
    limit: Annotated[int, typer.Option(min=1, help="How many to list; of suspects, 200 at most.")] = 20,
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    as_json: AsJson = False,
) -> None:
    """List, relabel, delete and export stored samples."""
    if context.invoked_subcommand:
        return
    client, chosen = _client(context, learn, predict), _chosen(None, label, since, until)
    listed = client.suspects(limit, **chosen) if suspect else list(islice(client.samples(**chosen), limit))
    if as_json:
        print_json(listed)
        return
    print_table(
        ["id", "class", "domain", "use", "time", *(["looks like", "doubt"] if suspect else [])],
        [
            [s["id"], s["label"], s["domain"] or "-", s["use"] or "waiting", clock(s["time"])]
            + ([s["likelier"], percent(s["doubt"])] if suspect else [])
            for s in listed
        ],
    )
    if not suspect and (more := client.count_samples(**chosen) - len(listed)) > 0:
        say(f"and {more:,} more: raise --limit to see them")


@samples.command("relabel")
def relabel_samples(
    context: typer.Context,
    to: Annotated[str, typer.Option(metavar="CLASS", help="Their new class.")],
    ids: Ids = None,
    label: OfClass = None,
    since: Since = None,
    until: Until = None,
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    as_json: AsJson = False,
) -> None:
    """Move samples to another class."""
    reply = _client(context, learn, predict).relabel_samples(
        to, **_narrowed(_chosen(ids, label, since, until))
    )
    _report(reply, f"Moved {_samples(reply['samples'])} to {to}.", as_json)


@samples.command("delete")
def delete_samples(
    context: typer.Context,
    ids: Ids = None,
    label: OfClass = None,
    since: Since = None,
    until: Until = None,
    yes: Yes = False,
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    as_json: AsJson = False,
) -> None:
    """Erase samples."""
    client, chosen = _client(context, learn, predict), _narrowed(_chosen(ids, label, since, until))
    if newest := next(client.samples(**chosen), None):
        chosen["until"] = math.nextafter(newest["time"], math.inf)  # not those that arrive while it asks
    _confirm(f"Delete {_samples(client.count_samples(**chosen))}?", yes)
    reply = client.delete_samples(**chosen)
    _report(reply, f"Deleted {_samples(reply['samples'])}.", as_json)


@samples.command("export")
def export_samples(
    context: typer.Context,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="A new or empty folder.")],
    ids: Ids = None,
    label: OfClass = None,
    since: Since = None,
    until: Until = None,
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    as_json: AsJson = False,
) -> None:
    """Write the memory under train/ and the probes under test/, as folders of images."""
    files = _client(context, learn, predict).sample_files(**_chosen(ids, label, since, until))
    images = -1  # the last file is the index
    try:
        if output.exists() and any(output.iterdir()):
            raise OnlearnError(f"{output} is not empty: give a new folder")
        for name, data in files:
            (output / name).parent.mkdir(parents=True, exist_ok=True)
            (output / name).write_bytes(data)
            images += 1
    except OSError as error:
        raise OnlearnError(f"cannot write in {output} ({error.strerror}): choose another folder") from error
    if as_json:
        print_json({"path": str(output), "samples": images})
    else:
        say(f"Wrote {_samples(images)} to {output}.")


@snapshots.callback()
def list_snapshots(
    context: typer.Context,
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    as_json: AsJson = False,
) -> None:
    """List the kept snapshots, and pin the server to one."""
    if context.invoked_subcommand:
        return
    kept = _client(context, learn, predict).snapshots()
    if as_json:
        print_json(kept)
        return
    print_table(
        ["snapshot", "time", "samples", "classes", "accuracy", "forgetting"],
        [
            [
                f"{s['snapshot']}{' (pinned)' * (s['snapshot'] == kept['pinned'])}",
                clock(s["time"]),
                s["samples"],
                s["classes"],
                percent(s["accuracy"]),
                percent(s["forgetting"]),
            ]
            for s in kept["snapshots"]
        ],
    )


@snapshots.command()
def pin(
    context: typer.Context,
    number: Annotated[int, typer.Argument(min=1, max=2**63 - 1)],
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    as_json: AsJson = False,
) -> None:
    """Serve this snapshot, and keep it, while learning goes on."""
    _report(_client(context, learn, predict).pin(number), "Pinned.", as_json)


@snapshots.command()
def unpin(
    context: typer.Context,
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    as_json: AsJson = False,
) -> None:
    """Serve the newest snapshot again."""
    _report(_client(context, learn, predict).unpin(), "Unpinned.", as_json)
