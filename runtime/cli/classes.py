"""The `classes` command."""

from typing import Annotated

import typer

from onlearn.runtime.cli.asking import Yes, client_for, confirm, report, samples_count
from onlearn.runtime.cli.live import print_classes
from onlearn.runtime.cli.options import AsJson, KeyFile, Learn, Predict, Question
from onlearn.runtime.display import print_json
from onlearn.runtime.wire import endpoints

Label = Annotated[str, typer.Argument(metavar="CLASS")]
NewLabel = Annotated[str, typer.Argument(metavar="NEW_CLASS")]

app = typer.Typer(invoke_without_command=True, rich_markup_mode=None)


@app.callback()
def list_classes(
    context: typer.Context,
    question: Question = None,
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    key: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """List, rename, merge and delete classes."""
    if not context.invoked_subcommand:
        (print_json if as_json else print_classes)(
            client_for(context, learn, predict, key, question).status()["classes"]
        )


@app.command("rename")
def rename_class(
    context: typer.Context,
    label: Label,
    to: NewLabel,
    question: Question = None,
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    key: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Rename a class. Onto one that exists, it is a merge."""
    client = client_for(context, learn, predict, key, question)
    is_merge = to != label and to in client.status()["classes"]
    report(
        client.rename_class(label, to),
        f"Merged {label} into {to}." if is_merge else f"Renamed {label} to {to}.",
        as_json,
    )


@app.command("delete")
def delete_class(
    context: typer.Context,
    label: Label,
    yes: Yes = False,
    question: Question = None,
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    key: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Delete a class, and erase its samples."""
    client = client_for(context, learn, predict, key, question)
    confirm(f"Delete {label} and its {samples_count(client.count_samples(label=label))}?", yes)
    reply = client.delete_class(label)
    report(reply, f"Deleted {label} and its {samples_count(reply['samples'])}.", as_json)
