"""The commands that keep running: run, serve and demo."""

import inspect
import logging
import signal
from pathlib import Path
from typing import Annotated, Any

import typer

from onlearn.export.layout import snapshots_in
from onlearn.runtime import endpoints
from onlearn.runtime.children import Plan
from onlearn.runtime.cli.options import Device, Predict, Target
from onlearn.runtime.process import stop_on
from onlearn.runtime.settings import DaemonSettings, checked_device, read_config, validated
from onlearn.runtime.supervisor import supervise
from onlearn.trainer.settings import LearnerSettings, flag

log = logging.getLogger(__name__)


def run(
    state: Annotated[
        Path, typer.Argument(metavar="STATE", help="A folder: made if missing, resumed if not.")
    ],
    config: Annotated[
        Path | None, typer.Option(envvar="ONLEARN_CONFIG", help="A TOML file of settings.")
    ] = None,
    **flags: Any,
) -> None:
    """Run the daemon.

    A flag beats its ONLEARN_* variable, which beats --config, which beats what the folder remembers.
    """
    given = read_config(config) if config else {}
    given |= {name: value for name, value in flags.items() if value is not None}
    supervise(Plan(state, validated(LearnerSettings, given), validated(DaemonSettings, given)))


def _setting_options() -> list[inspect.Parameter]:
    """A flag for each setting. They pass on text, so that one validator serves flags, variables and files."""
    parameters = []
    for name, field in (DaemonSettings.model_fields | LearnerSettings.model_fields).items():
        is_switch = field.annotation is bool
        default = "" if is_switch or field.default is None else f" [default: {field.default}]"
        option = typer.Option(
            flag(name),
            envvar=f"ONLEARN_{name.upper()}",
            show_envvar=False,
            metavar="" if is_switch else "VALUE",
            help=f"{field.description}{default}",
        )
        annotation = Annotated[bool | None, option] if is_switch else Annotated[str | None, option]
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        )
    return parameters


# typer reads a command's options from its signature.
run.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [*list(inspect.signature(run).parameters.values())[:-1], *_setting_options()]
)


def serve(
    target: Target,
    predict: Predict = endpoints.PREDICT,
    device: Device = "auto",
    insecure: Annotated[
        bool,
        typer.Option(
            "--insecure", envvar="ONLEARN_INSECURE", help="Allow an endpoint that other machines can reach."
        ),
    ] = False,
) -> None:
    """Answer predictions without learning. In a folder, follow new snapshots."""
    from onlearn.runtime import server

    server.serve(
        target,
        predict,
        checked_device(device),
        insecure,
        stop_on(signal.SIGINT, signal.SIGTERM),
        on_ready=lambda: log.info(
            "server ready on %s%s", predict, "" if snapshots_in(target) else "; no snapshot yet"
        ),
        on_swap=lambda snapshot: log.info("serving snapshot %d with %s", snapshot.number, snapshot.provider),
    )


def demo(
    data: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="Teach from this data set instead.")
    ] = None,
) -> None:
    """Start a daemon, teach it class after class, and ask it questions."""
    from onlearn.runtime.demo.tour import tour

    tour(data)
