"""A real fleet on loopback: the server, and a daemon and a SuperNode for each device."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from onlearn.runtime.client.local_daemon import LocalDaemon, free_endpoints
from onlearn.trainer.errors import OnlearnError

COMMAND = (sys.executable, "-m", "onlearn.runtime", "fleet")
SERVER = "server"


class LocalFleet(ExitStack):
    """Each process logs to a file of its name in `root`."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self.root, self.folder = root, root / "fleet"
        self.address = free_endpoints(1)[0].removeprefix("tcp://")
        self.daemons: dict[str, LocalDaemon] = {}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.run("init", self.folder, "--address", self.address)

    def run(self, *words: object) -> str:
        return subprocess.run([*COMMAND, *map(str, words)], check=True, capture_output=True, text=True).stdout

    def serve(self, *flags: str) -> None:
        self._start(SERVER, "serve", self.folder, *flags)

    def add(self, name: str, *flags: str) -> LocalDaemon:
        self.run("add", self.folder, name, "-o", self.root / f"{name}.fleet")
        daemon = LocalDaemon(self.root / name, self.root / f"{name}-daemon.log", *flags)
        self.daemons[name] = self.enter_context(daemon)
        self.join(name)
        return daemon

    def join(self, name: str) -> None:
        self._start(name, "join", self.root / f"{name}.fleet", "--learn", self.daemons[name].learn)

    def is_in_a_round(self, name: str) -> bool:
        with suppress(psutil.Error):
            children = psutil.Process(self.processes[name].pid).children(recursive=True)
            return any("flwr-clientapp" in " ".join(child.cmdline()) for child in children)
        return False

    def kill(self, name: str) -> None:
        """With all that it has started, as a power cut would."""
        process = psutil.Process(self.processes[name].pid)
        for each in process, *process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                each.kill()
        self.processes[name].wait()

    def labels(self, name: str, question: str | None = None) -> set[str]:
        return set(self.daemons[name].client.server_status(question=question)["labels"])

    def _start(self, name: str, *words: object) -> None:
        with (self.root / f"{name}.log").open("ab") as log:
            process = subprocess.Popen([*COMMAND, *map(str, words)], stdout=log, stderr=log)
        self.processes[name] = process
        self.callback(process.wait)
        self.callback(process.terminate)


def wait_until(is_met: Callable[[], object], seconds: float = 180) -> None:
    deadline = time.monotonic() + seconds
    while not is_met():
        if time.monotonic() > deadline:
            raise OnlearnError(f"the fleet did not get there in {seconds:.0f} s")
        time.sleep(0.1)
