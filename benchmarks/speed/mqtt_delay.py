"""From a change event in a real camera app, through mosquitto, to a subscriber."""

import json
import os
import queue
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any

import tomlkit
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from onlearn.benchmarks.speed.films import film
from onlearn.benchmarks.speed.still_site import BOXES, PATIENCE_SECONDS, scene, show, teach
from onlearn.runtime import OnlearnError
from onlearn.runtime.client.local_daemon import LocalDaemon, free_endpoints

TRIALS = 20
REGION = "onlearn/speed/cameras/still/regions/0"

Arrivals = queue.SimpleQueue[tuple[float, str, bytes]]


def measure(daemon: LocalDaemon, folder: Path, trials: int = TRIALS) -> dict[str, float]:
    """Seconds, with the event's picture and state sent ahead of it. It starts the daemon and teaches it.

    `from_frame` starts when the frame was read, so it includes any prediction.
    """
    if (mosquitto := shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")) is None:
        raise OnlearnError("mosquitto is not installed")
    port = int(free_endpoints(1)[0].rpartition(":")[2])
    show(picture := folder / "changing.jpg", 0)
    with ExitStack() as stack:
        _teach(stack.enter_context(daemon))
        stack.enter_context(_running([mosquitto, "-p", str(port)], daemon.log_path, folder))
        arrivals = stack.enter_context(_subscribed(port))
        stack.enter_context(_running(_app_command(daemon, picture, port), daemon.log_path, folder))
        _next(arrivals, "state", lambda state: state["state"] == "answered")
        delays, from_frame = [], []
        for trial in range(trials):
            show(picture, (trial + 1) % 2)
            arrived, event = _next(arrivals, "event", bool)
            delays.append(arrived - event["id"] / 1000)  # an id is the clock's milliseconds at the event
            from_frame.append(arrived - event["time"])
    return {"median": median(delays), "slowest": max(delays), "from_frame": median(from_frame)}


def _teach(daemon: LocalDaemon) -> None:
    """Also the very pictures that the first region will show, so that any backbone tells them apart."""
    teach(daemon, "default")
    for number in range(2):
        [(_, label)] = film(number, 1)
        daemon.client.learn(scene(number), label, crop=BOXES[0], keep=True)
    daemon.client.flush()


def _app_command(daemon: LocalDaemon, picture: Path, port: int) -> list[str]:
    regions = [{"name": str(n), "box": box, "question": "default"} for n, box in enumerate(BOXES)]
    cameras = [{"name": "still", "source": picture.name, "regions": regions}]
    (site := picture.with_name("site.toml")).write_text(tomlkit.dumps({"cameras": cameras}))
    publish, late_labels = free_endpoints(2)
    flags = {"site": site, "port": 0, "learn": daemon.learn, "predict": daemon.predict, "publish": publish}
    flags |= {"late-labels": late_labels, "mqtt": f"mqtt://127.0.0.1:{port}", "mqtt-name": "speed"}
    return [sys.executable, "-m", "onlearn.runtime", "camera", *(f"--{k}={v}" for k, v in flags.items())]


@contextmanager
def _running(command: list[str], log_path: Path, folder: Path) -> Iterator[None]:
    environment = os.environ | {"XDG_CONFIG_HOME": str(folder), "ONLEARN_MQTT_PASSWORD": ""}
    with (
        log_path.open("ab") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=environment) as process,
    ):
        try:
            yield
        finally:
            process.terminate()


@contextmanager
def _subscribed(port: int) -> Iterator[Arrivals]:
    """To all of the region's topics, as Home Assistant is."""
    arrivals, client = Arrivals(), Client(CallbackAPIVersion.VERSION2)

    def subscribe(*_: object) -> None:
        client.subscribe(f"{REGION}/#", qos=1)

    client.on_connect = subscribe
    client.on_message = lambda _, __, one: arrivals.put((time.time(), one.topic, bytes(one.payload)))
    client.connect_async("127.0.0.1", port)
    client.loop_start()
    try:
        yield arrivals
    finally:
        client.disconnect()
        client.loop_stop()


def _next(arrivals: Arrivals, leaf: str, condition: Callable[[Any], bool]) -> tuple[float, Any]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    with suppress(queue.Empty):
        while True:
            arrived, topic, payload = arrivals.get(timeout=max(deadline - time.monotonic(), 0))
            if topic == f"{REGION}/{leaf}" and condition(fields := json.loads(payload)):
                return arrived, fields
    raise OnlearnError(f"no {leaf} came over MQTT in {PATIENCE_SECONDS} s")
