"""The `questions` command."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from onlearn.runtime.cli.asking import Yes, client_for, conclude, confirm, samples_count
from onlearn.runtime.cli.options import AsJson, KeyFile, Learn, Predict
from onlearn.runtime.display import print_json, print_table
from onlearn.runtime.wire import endpoints

Name = Annotated[str, typer.Argument(metavar="QUESTION")]

app = typer.Typer(invoke_without_command=True, rich_markup_mode=None)


class Preset(StrEnum):
    OBJECT = "object"
    SCENE = "scene"


@app.callback()
def list_questions(
    context: typer.Context,
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    key: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """List, add, rename and delete questions: sets of classes that compete."""
    if not context.invoked_subcommand:
        (print_json if as_json else print_questions)(client_for(context, learn, predict, key).questions())


def print_questions(questions: list[dict[str, Any]]) -> None:
    columns = "preset", "classes", "accepted", "backlog"
    print_table(
        ["question", *columns, "snapshot"],
        [
            [
                row["name"],
                *(row[column] for column in columns),
                f"{row['pinned']} (pinned)" if row["pinned"] else row["snapshot"] or "-",
            ]
            for row in questions
        ],
    )


@app.command("add")
def add_question(
    context: typer.Context,
    name: Name,
    preset: Annotated[
        Preset | None,
        typer.Option(
            help="object: things that may turn up anywhere. scene: states of a fixed view. "
            "[default: the daemon's]"
        ),
    ] = None,
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    key: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Add a question. Teaching one that is not there adds it too, with the daemon's preset."""
    reply = client_for(context, learn, predict, key).add_question(name, preset and preset.value)
    conclude(reply, "The question {name} has the preset {preset}.".format(**reply), as_json)


@app.command("rename")
def rename_question(
    context: typer.Context,
    name: Name,
    to: Annotated[str, typer.Argument(metavar="NEW_NAME")],
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    key: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Rename a question. Programs and site files that name it must be changed too."""
    reply = client_for(context, learn, predict, key).rename_question(name, to)
    conclude(reply, f"Renamed {name} to {to}.", as_json)


@app.command("delete")
def delete_question(
    context: typer.Context,
    name: Name,
    yes: Yes = False,
    learn: Learn = endpoints.LEARN,
    predict: Predict = endpoints.PREDICT,
    key: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Delete a question, and erase its samples and snapshots."""
    client = client_for(context, learn, predict, key)
    samples = samples_count(client.count_samples(question=name))
    confirm(f"Delete the question {name}, its {samples} and its snapshots?", yes)
    conclude(client.delete_question(name), f"Deleted {name} and its {samples}.", as_json)
