"""The socket on which another program, such as a barcode scanner's, says what a recent frame showed."""

import threading

from pydantic import Field

from onlearn.camera_demo.watcher import Watcher
from onlearn.runtime import Client, DaemonError
from onlearn.runtime.wire.listener import Listener
from onlearn.runtime.wire.protocol import RequestError
from onlearn.runtime.wire.requests import Domain, Id, Label, Operation, Switch, Time


class LateLabel(Operation):
    op = "label"
    label: Label
    domain: Domain = None
    keep: Switch = False
    frame: Id | None = Field(None, description="a frame's number")
    time: Time = None


def take_labels(listener: Listener, watcher: Watcher, client: Client, stop: threading.Event) -> None:
    while not stop.is_set():
        if not listener.socket.poll(250):
            continue
        request = listener.receive()
        try:
            asked = request.parse(LateLabel)
            picture = watcher.recent(asked.frame, asked.time)
            sample = client.learn(picture.jpeg, asked.label, asked.domain, keep=asked.keep, wait=False)
            request.reply(sample=sample, frame=picture.frame)
        except DaemonError as error:
            request.fail(RequestError("busy" if error.code == "timeout" else error.code, str(error)))
        except Exception as error:
            request.fail(error)
