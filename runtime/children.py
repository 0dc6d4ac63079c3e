"""The two spawned processes. Each imports its own heavy libraries, so the server never loads torch."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue

import zmq

from onlearn.runtime import endpoints, serving_note
from onlearn.runtime.process import start_logging, stop_on
from onlearn.runtime.settings import DaemonSettings, validated
from onlearn.trainer.errors import OnlearnError
from onlearn.trainer.settings import LearnerSettings
from onlearn.trainer.state import State

log = logging.getLogger(__name__)

LEARNER_NICENESS = (
    6  # the server wins a contested core, and constant requests still leave a fifth to learning
)


@dataclass(frozen=True)
class Plan:
    folder: Path
    learner: LearnerSettings
    daemon: DaemonSettings


@dataclass(frozen=True)
class Ready:
    pass


Message = Plan | Ready | OnlearnError
"""What a child tells the supervisor. The learner sends the plan back with the folder's settings filled in."""

Main = Callable[[Plan, Callable[[Message], None], threading.Event], None]


def run_child(main: Main, plan: Plan, supervisor: Connection) -> None:
    stop = stop_on(signal.SIGTERM)
    start_logging()

    def end_with_supervisor() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        stop.set()

    threading.Thread(target=end_with_supervisor, daemon=True).start()
    try:
        main(plan, supervisor.send, stop)
    except OnlearnError as error:
        supervisor.send(error)
        sys.exit(1)
    except BrokenPipeError:
        pass  # the supervisor has gone


def server_main(plan: Plan, tell: Callable[[Message], None], stop: threading.Event) -> None:
    from onlearn.runtime.server import serve

    serving_note.write(plan.folder, 0)
    serve(
        plan.folder,
        plan.daemon.predict,
        plan.learner.device,
        plan.daemon.insecure,
        stop,
        on_ready=lambda: tell(Ready()),
        on_swap=lambda snapshot: serving_note.write(plan.folder, snapshot.number if snapshot else 0),
    )


def learner_main(plan: Plan, tell: Callable[[Message], None], stop: threading.Event) -> None:
    state = State(plan.folder)  # the lock comes before anything is opened or bound
    try:
        # `insecure` is never remembered: each start must ask for it.
        given = plan.daemon.model_dump(exclude_unset=True)
        daemon = validated(DaemonSettings, (state.database.note("daemon") or {}) | given)
        learner = plan.learner.resumed_from(state.database.note("learner"))
        with zmq.Context() as context, endpoints.bind(context, daemon.learn, daemon.insecure) as socket:
            tell(Plan(plan.folder, learner, daemon))
            _learn(state, learner, daemon, socket, tell, stop)
    finally:
        state.close()


def _learn(
    state: State,
    learner: LearnerSettings,
    daemon: DaemonSettings,
    socket: zmq.Socket,
    tell: Callable[[Message], None],
    stop: threading.Event,
) -> None:
    from onlearn.export.publisher import Publisher
    from onlearn.runtime.intake import Intake
    from onlearn.runtime.worker import Worker
    from onlearn.trainer.stages import Stages

    if stop.is_set():
        return
    made: SimpleQueue[Worker | None] = SimpleQueue()

    def take_in() -> None:
        try:
            if worker := made.get():
                Intake(socket, worker, state.folder).run(stop)
        finally:
            stop.set()  # a learner that cannot hear must be restarted

    intake = threading.Thread(target=take_in, name="intake")
    intake.start()
    try:
        if hasattr(os, "nice"):
            os.nice(LEARNER_NICENESS)  # on Linux this leaves out intake, which has started already
        stages = Stages(learner, state)
        state.database.set_note("daemon", daemon.model_dump(exclude_unset=True, exclude={"insecure"}))
        worker = Worker(stages, Publisher(stages.published, state.folder, daemon.keep_snapshots), daemon)
        made.put(worker)
        status = stages.status()
        log.info(
            "learning with %s, %s, on %s; %s",
            *(learner.backbone, learner.method, stages.backbone.device),
            f"resumed at {status['accepted']:,} samples" if status["accepted"] else "nothing taught yet",
        )
        tell(Ready())
        worker.run(stop)
    finally:
        stop.set()
        made.put(None)
        intake.join()
