"""The socket on which another program, such as a barcode scanner's, says what a recent frame showed."""

import threading

from onlearn.camera_demo.watcher import Watcher
from onlearn.runtime import Client, DaemonError
from onlearn.runtime.wire.listener import Listener
from onlearn.runtime.wire.protocol import RequestError


def take_labels(listener: Listener, watcher: Watcher, client: Client, stop: threading.Event) -> None:
    while not stop.is_set():
        if not listener.socket.poll(250):
            continue
        request = listener.receive()
        try:
            request.parse(["label"])
            picture = watcher.recent(request.integer("frame"), request.time("time"))
            label, domain, keep = request.name("label"), request.fields.get("domain"), request.switch("keep")
            sample = client.learn(picture.jpeg, label, domain, keep=keep, wait=False)
            request.reply(sample=sample, frame=picture.frame)
        except DaemonError as error:
            request.fail(RequestError("busy" if error.code == "timeout" else error.code, str(error)))
        except Exception as error:
            request.fail(error)
