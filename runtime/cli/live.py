"""The commands that talk to a daemon: replay, predict and status."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from onlearn.runtime.cli import preview
from onlearn.runtime.cli.options import (
    AsJson,
    ClassesPerTask,
    DomainColumn,
    Domains,
    KeyFile,
    LabelColumn,
    LastFolder,
    Learn,
    Limit,
    PathColumn,
    Predict,
    SkipDomains,
    Source,
    SplitChoice,
    Timeout,
)
from onlearn.runtime.client import replay as replaying
from onlearn.runtime.client.channel import DaemonError
from onlearn.runtime.client.client import Client, status_or_code
from onlearn.runtime.display import count, percent, print_json, print_table, progress_bars, say, span
from onlearn.runtime.sources.item import NO_LABEL
from onlearn.runtime.sources.layout import Layout
from onlearn.runtime.sources.orders import Order, arrange
from onlearn.runtime.sources.source import in_split, narrowed, read_dataset, read_unlabelled
from onlearn.runtime.wire import endpoints, images
from onlearn.trainer.errors import OnlearnError, SettingsError
from onlearn.trainer.prediction import Prediction

log = logging.getLogger(__name__)

MOST_CONFOUNDED = 10


def replay(
    source: Source,
    order: Annotated[Order, typer.Option(help="How the samples follow one another.")] = Order.CLASS,
    classes_per_task: ClassesPerTask = None,
    rate: Annotated[
        float | None, typer.Option(min=0.001, metavar="FPS", help="Send no faster than this.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the shuffling.")] = 0,
    split: SplitChoice = None,
    limit: Limit = None,
    domain: Domains = None,
    skip_domain: SkipDomains = None,
    label_column: LabelColumn = None,
    path_column: PathColumn = None,
    domain_column: DomainColumn = None,
    last_folder: LastFolder = False,
    unknown: Annotated[
        bool,
        typer.Option("--unknown", help='Send the images as examples of what must be answered "unknown".'),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be taught, and send nothing. Needs no daemon.")
    ] = False,
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    key: KeyFile = None,
    timeout: Timeout = 15.0,
    as_json: AsJson = False,
) -> None:
    """Stream a data set to a daemon, until it is learned."""
    layout = Layout(label_column, path_column, domain_column, last_folder)
    dataset = (read_unlabelled if unknown else read_dataset)(source, split or "train", layout)
    items = in_split([*dataset.items, *dataset.unknowns], source, "train", split)
    items = narrowed(items, source, limit, domain or (), skip_domain or ())
    unknowns = [item for item in items if item.label == NO_LABEL]
    items = (
        arrange([item for item in items if item.label != NO_LABEL], order, classes_per_task, seed) + unknowns
    )
    if unknown:
        items = [replace(item, label=NO_LABEL, domain=None) for item in items]
    if dry_run:
        preview.show(dataset, items, as_json)
        return
    log.info("read as %s", dataset.reading)
    log.info("%s", preview.contents(items))
    with Client(learn, predict, timeout=timeout, key=key) as client, progress_bars() as bars:
        sending, learning = (bars.add_task(name, total=len(items)) for name in ("sent", "learned"))

        def show(sent: int, learned: int) -> None:
            bars.update(sending, completed=sent)
            bars.update(learning, completed=learned)

        result = replaying.replay(client, items, rate, show)
    if as_json:
        print_json(result)
        return
    served = f"Snapshot {result['snapshot']}" if result["snapshot"] else "No snapshot"
    skipped = f", and skipped {len(result['skipped'])}" if result["skipped"] else ""
    refused = set(result["skipped"])
    examples = sum(item.label == NO_LABEL and item.name not in refused for item in items)
    learned = [count(result["sent"] - examples, "sample", "samples")] if result["sent"] > examples else []
    learned += [preview.unknowns_count(examples)] if examples else []
    say(f"Learned {' and '.join(learned)}{skipped}. {served} is in service.")
    if result["snapshot"] and not result["published"]:
        say(f"The newly trained network was held back: {result['reason']}.")


def predict(
    paths: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Image files.")],
    snapshot: Annotated[
        Path | None, typer.Option(metavar="STATE|SNAPSHOT", help="Ask this file, and not the daemon.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many labels to give.")] = 3,
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    key: KeyFile = None,
    timeout: Timeout = 3.0,
    as_json: AsJson = False,
) -> None:
    """Say what is in each image."""
    local = None
    if snapshot:
        from onlearn.runtime.cli.offline import load_in_service

        local = load_in_service(snapshot)
    answers: list[dict[str, Any]] = []
    with Client(learn, predict, timeout=timeout, key=key) as client:
        for path in paths:
            try:
                data = images.read_bytes(path)
                if local:
                    prediction = local.predict(images.decode(data, local.image_size), top)
                else:
                    prediction = client.predict(data, top)
                answers.append({"image": str(path), **prediction.as_reply()})
                line = _describe(prediction)
            except (images.BadImage, DaemonError) as error:
                if isinstance(error, DaemonError) and error.code not in replaying.SKIPPED_CODES:
                    raise
                answers.append({"image": str(path), "error": str(error)})
                line = f"failed: {error}"
            if not as_json:
                say(f"{path}: {line}")
    if as_json:
        print_json(answers)
    if failed := [answer for answer in answers if "error" in answer]:
        more = f", nor {len(failed) - 1} more" if len(failed) > 1 else ""
        raise OnlearnError(f"cannot use {failed[0]['image']}{more}: {failed[0]['error']}")


def _describe(prediction: Prediction) -> str:
    ranked = [f"{label} {confidence:.0%}" for label, confidence in prediction.top]
    if prediction.label is None:
        return f"unknown (nearest: {prediction.top[0][0]})"
    return ranked[0] + (f" (then {', '.join(ranked[1:])})" if ranked[1:] else "")


def status(
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    key: KeyFile = None,
    timeout: Timeout = 1.5,
    as_json: AsJson = False,
) -> None:
    """Show classes, backlog, accuracy, forgetting and devices."""
    with Client(learn, predict, timeout=timeout, key=key) as client:
        replies = [status_or_code(ask) for ask in (client.status, client.server_status)]
        learner, server = (reply if isinstance(reply, dict) else None for reply in replies)
        if "refused" in replies and not (learner or server):
            client.server_status()  # for its reason
    if learner is None and server is None:
        raise OnlearnError(
            f"no answer from {learn} or {predict}: start `onlearn run`, or check the endpoints"
        )
    if (learner and "accepted" not in learner) or (server and "provider" not in server):
        raise SettingsError("a socket of the other kind answered: check which is --learn and which --predict")
    if as_json:
        print_json({**(learner or {}), "server": server})
        return
    if learner:
        say("learner: on {device}, {accepted:,} accepted, backlog {backlog:,}".format(**learner))
        say(f"written: {learner['bytes_written'] / 1e9:,.2f} GB in the folder's life")
        if learner.get("unknowns"):
            say(f"unknown: {count(learner['unknowns'], 'example', 'examples')}")
        _print_troubles(learner)
        if stream := learner["subscription"]:
            say("stream:  {received:,} received, {dropped:,} dropped, {refused:,} refused".format(**stream))
    elif replies[0] == "refused":
        say("learner: not asked, since this key is only for predictions")
    else:
        say(f"learner: no answer from {learn}")
    if server is None:
        say(f"server:  no answer from {predict}")
    else:
        say(
            f"server:  snapshot {server['snapshot']}, {server['precision']} on {server['provider']}"
            if server["snapshot"]
            else "server:  no snapshot in service"
        )
    if learner and learner["pinned"]:
        say(f"         pinned; the newest is {learner['snapshot']}, and `onlearn snapshots unpin` serves it")
    if learner and learner["classes"]:
        say()
        print_classes(learner["classes"])


def _print_troubles(learner: dict[str, Any]) -> None:
    troubles = {
        "disk_full": "the disk is full: samples are refused until there is room",
        "folder_moved": "the state folder has been moved: samples are refused until it is back",
        "over_budget": "--sample-budget-gb is spent, so the stream is slowed",
        "quarantined": "{quarantined:,} in quarantine: see `onlearn samples --quarantined`",
        "discarded_steps": "{discarded_steps:,} training steps were not finite: if it goes on, lower --lr",
    }
    for name, text in troubles.items():
        if learner.get(name):
            say(f"{'warning:':9}{text.format(**learner)}")
    confounded = list(filter(None, (row.get("confounding") for row in learner["classes"].values())))
    for sentence in confounded[:MOST_CONFOUNDED]:
        say(f"{'warning:':9}{sentence}")
    if rest := confounded[MOST_CONFOUNDED:]:
        say(f"{'':9}and likewise {count(len(rest), 'class', 'classes')} more, which --json gives")


def print_classes(classes: dict[str, dict[str, Any]]) -> None:
    counts = "seen", "stored", "probes"
    print_table(
        ["class", *counts, "accuracy", "95% interval", "forgetting"],
        [
            [
                label,
                *(row[key] for key in counts),
                percent(row["accuracy"]),
                span(row["accuracy_interval"]),
                percent(row["forgetting"]) + _verdict(row),
            ]
            for label, row in classes.items()
        ],
    )


def _verdict(row: dict[str, Any]) -> str:
    if not row["forgetting"]:
        return ""
    verdict = "being forgotten" if row["is_forgotten"] else "inconclusive"
    return f" ({count(row['probes_lost'], 'probe', 'probes')} lost, {verdict})"
