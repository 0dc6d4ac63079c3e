"""The `onlearn` command."""

import os
import signal
import sys

INTERRUPTED = 130


def main() -> None:
    # Nothing has been done yet, and a KeyboardInterrupt inside a library's import ends in a traceback.
    usual = signal.signal(signal.SIGINT, lambda *_: os._exit(INTERRUPTED))
    from onlearn.runtime.cli.app import run

    try:
        signal.signal(signal.SIGINT, usual)
        run()
    except BaseException as error:
        # Commands import more libraries, some of which wrap the interrupt in an error of their own.
        cause: BaseException | None = error
        while cause and not isinstance(cause, KeyboardInterrupt):
            cause = cause.__cause__ or cause.__context__
        if cause:
            sys.exit(INTERRUPTED)
        raise
