"""`onlearn check`."""

import logging

import typer

from onlearn.runtime.check import devices, text
from onlearn.runtime.cli.options import AsJson
from onlearn.runtime.display import print_json, say

log = logging.getLogger(__name__)


def check(as_json: AsJson = False) -> None:
    """Try this machine's devices, and print what works and how fast."""
    result = devices.check(on_device=lambda name: log.info("trying %s", name))
    if as_json:
        print_json(result)
    else:
        say("\n".join(text.lines(result)))
    if not result["ok"]:
        raise typer.Exit(1)
