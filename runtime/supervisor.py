"""`onlearn run`: starts the learner and the server, and restarts either."""

import logging
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from onlearn.runtime.children import Main, Message, Plan, Ready, learner_main, run_child, server_main
from onlearn.runtime.metrics import serving_metrics
from onlearn.runtime.process import stop_on
from onlearn.trainer.errors import OnlearnError

log = logging.getLogger(__name__)

FIRST_DELAY_SECONDS = 0.25
LONGEST_DELAY_SECONDS = 30
HEALTHY_AFTER_SECONDS = 60
STOP_SECONDS = 30

# These are read when a process starts. What the user has set stays.
LEARNER_ENVIRONMENT = {
    # Threads that spin for long starve each other as soon as the server wants the same cores.
    "GOMP_SPINCOUNT": "20000",
    "OPENBLAS_THREAD_TIMEOUT": "4",
    # Otherwise glibc hands every step's activations back to the kernel, and faults them in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}


class Child:
    def __init__(self, name: str, main: Main, environment: dict[str, str]) -> None:
        self.name, self.main, self.environment = name, main, environment
        self.process: BaseProcess | None = None
        self.pipe: Connection | None = None
        self.start_at = float("inf")
        self.was_ready = False
        self._started = 0.0
        self._delay = FIRST_DELAY_SECONDS

    def start(self, plan: Plan) -> None:
        context = multiprocessing.get_context("spawn")  # neither ZeroMQ nor CUDA survives a fork
        self.pipe, childs_end = context.Pipe(duplex=False)
        self.process = context.Process(target=run_child, args=(self.main, plan, childs_end), name=self.name)
        added = {name: value for name, value in self.environment.items() if name not in os.environ}
        os.environ.update(added)
        # Ctrl-C reaches the whole group, but the supervisor sets the order. A child inherits the ignoring.
        on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        self.process.start()
        signal.signal(signal.SIGINT, on_interrupt)
        for name in added:
            del os.environ[name]
        childs_end.close()
        self._started, self.start_at = time.monotonic(), float("inf")

    def receive(self) -> Message | None:
        """None if the child has ended, in which case its restart is set."""
        assert self.pipe and self.process
        try:
            return self.pipe.recv()
        except EOFError:
            self.pipe.close()
            self.pipe = None
        self.stop()
        code = self.process.exitcode or 0
        how = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
        if not self.was_ready:
            raise OnlearnError(f"the {self.name} {how} while starting: see the lines above")
        if time.monotonic() - self._started > HEALTHY_AFTER_SECONDS:
            self._delay = FIRST_DELAY_SECONDS
        log.warning("the %s %s; restarting it in %g s", self.name, how, self._delay)
        self.start_at = time.monotonic() + self._delay
        self._delay = min(2 * self._delay, LONGEST_DELAY_SECONDS)
        return None

    def stop(self) -> None:
        if self.process is None:
            return
        # One that is still starting holds nothing that the next start cannot sweep.
        (self.process.terminate if self.was_ready else self.process.kill)()
        self.process.join(STOP_SECONDS)
        self.process.kill()
        self.process.join()


def supervise(plan: Plan, companion: Callable[[Plan], AbstractContextManager[object]] = nullcontext) -> None:
    """The `companion` runs in this process, from when the folder's settings are known until the end."""
    stop = stop_on(signal.SIGINT, signal.SIGTERM)
    learner, server = Child("learner", learner_main, LEARNER_ENVIRONMENT), Child("server", server_main, {})
    children = learner, server
    log.info("opening %s", plan.folder)
    learner.start(plan)
    with ExitStack() as stack:
        for child in reversed(children):  # intake ends first, and predictions last
            stack.callback(child.stop)
        while not stop.is_set():
            readable = wait([child.pipe for child in children if child.pipe], timeout=0.25)
            for child in children:
                if time.monotonic() >= child.start_at:
                    child.start(plan)
                message = child.receive() if child.pipe in readable and not stop.is_set() else None
                if isinstance(message, Plan) and server.process is None:  # the learner holds the folder
                    server.start(plan := message)
                    if (settings := plan.daemon).metrics:
                        stack.enter_context(
                            serving_metrics(
                                settings.metrics, settings.learn, settings.predict, settings.insecure
                            )
                        )
                    stack.enter_context(companion(plan))
                elif isinstance(message, OnlearnError):
                    if not child.was_ready:
                        raise message
                    log.error("%s", message)
                elif isinstance(message, Ready):
                    child.was_ready = True
                    _announce(child, plan)
    log.info("stopped; `onlearn run %s` resumes", plan.folder)


def _announce(child: Child, plan: Plan) -> None:
    assert child.process
    endpoint = plan.daemon.learn if child.name == "learner" else plan.daemon.predict
    log.info("%s ready on %s (pid %s)", child.name, endpoint, child.process.pid)
