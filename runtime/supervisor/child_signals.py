"""Ctrl-C reaches every process of a terminal, but the supervisor sets the order in which children stop."""

import signal
import subprocess
import sys
from subprocess import PIPE

if sys.platform == "win32":
    STOP = signal.SIGBREAK  # SIGTERM cannot be caught there

    def start(command: list[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
        deaf_to_ctrl_c = subprocess.CREATE_NEW_PROCESS_GROUP
        return subprocess.Popen(
            command, stdin=PIPE, stdout=PIPE, env=environment, creationflags=deaf_to_ctrl_c
        )

    def ask_to_stop(child: subprocess.Popen[bytes]) -> None:
        try:
            child.send_signal(signal.CTRL_BREAK_EVENT)
        except OSError:  # there is no console to carry it
            child.terminate()

else:
    STOP = signal.SIGTERM

    def start(command: list[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
        # The child inherits the block. To ignore the signal meanwhile would lose it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            return subprocess.Popen(command, stdin=PIPE, stdout=PIPE, env=environment)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def ask_to_stop(child: subprocess.Popen[bytes]) -> None:
        child.send_signal(STOP)
