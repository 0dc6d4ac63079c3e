"""Starting and stopping the app's threads."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import uvicorn
import zmq

from onlearn.camera_demo.access import page_token
from onlearn.camera_demo.cameras.feed import Feed
from onlearn.camera_demo.late_labels import LateLabels
from onlearn.camera_demo.mqtt.bridge import Bridge
from onlearn.camera_demo.mqtt.record import Record
from onlearn.camera_demo.mqtt.settings import MqttSettings
from onlearn.camera_demo.routes.app import web_app
from onlearn.camera_demo.site.site_file import SiteFile
from onlearn.camera_demo.watching.asking import Asker
from onlearn.camera_demo.watching.events import Events
from onlearn.camera_demo.watching.inbox import Inbox
from onlearn.camera_demo.watching.publishing import Publisher
from onlearn.camera_demo.watching.watcher import Shared
from onlearn.camera_demo.watching.watchers import Watchers
from onlearn.camera_demo.webhook import Webhook
from onlearn.runtime import Client, OnlearnError
from onlearn.runtime.wire import endpoints
from onlearn.runtime.wire.listener import Access, Sockets

log = logging.getLogger(__name__)

DAEMON_TIMEOUT_SECONDS = 3
PATIENT_TIMEOUT_SECONDS = 30  # for a find, or many crops
LEAVING_SECONDS = 3  # for a broker or a webhook, which may hang


@dataclass(frozen=True)
class Options:
    watched: SiteFile | Feed
    preferences_folder: Path
    records_folder: Path
    """For the events and the inbox."""
    mqtt_record: Path
    fps: float
    host: str
    port: int
    token: str | None
    learn: str
    predict: str
    publish: str
    late_labels: str
    access: Access
    key: Path | None
    """For the daemon."""
    mqtt: MqttSettings | None
    webhook: Webhook | None


@contextmanager
def running(options: Options) -> Iterator[None]:
    token = page_token(options.host, options.token)
    cv2.setNumThreads(1)  # each camera has its own thread, and OpenCV's would spin between small jobs

    def connect(timeout: float = DAEMON_TIMEOUT_SECONDS, question: str | None = None) -> Client:
        return Client(
            options.learn, options.predict, timeout=timeout, retries=0, key=options.key, question=question
        )

    with ExitStack() as stack:
        sockets = stack.enter_context(Sockets(options.access))
        with _naming("--port"):
            listener = stack.enter_context(endpoints.listen(f"{options.host}:{options.port}"))
        with _naming("--publish"):
            publisher = sockets.bind(options.publish, "predict", zmq.PUB)
        with _naming("--late-labels"):
            labels = sockets.listen(options.late_labels, "teach")
        asker = Asker(stack.enter_context(connect()), stack.enter_context(connect(PATIENT_TIMEOUT_SECONDS)))
        events, inbox = Events(options.records_folder), Inbox(options.records_folder)
        shared = Shared(asker, Publisher(publisher), events, inbox, options.fps)
        watchers = stack.enter_context(closing(Watchers(shared, options.preferences_folder)))
        bridge = None
        if options.mqtt:
            record = stack.enter_context(closing(Record(options.mqtt_record)))
            bridge = Bridge(options.mqtt, record, watchers, lambda: stack.enter_context(connect()))
            shared.publisher.listeners.append(bridge.outbox.take)
        if options.webhook:
            shared.publisher.listeners.append(options.webhook.take)
        watchers.start(options.watched)
        stop = threading.Event()
        teacher = stack.enter_context(connect())
        # With no access log, which would hold the token.
        config = uvicorn.Config(
            web_app(watchers, connect, token),
            log_level="error",
            access_log=False,
            timeout_graceful_shutdown=5,
        )
        server = uvicorn.Server(config)

        def start(work: Callable[..., object], *arguments: object, patience: float | None = None) -> None:
            thread = threading.Thread(target=work, args=arguments, daemon=True)
            thread.start()
            stack.callback(thread.join, patience)

        start(watchers.run, stop)
        start(LateLabels(watchers, teacher).run, labels, stop)
        start(server.run, [listener])
        if bridge:
            start(bridge.status.run, stop)
            start(bridge.run, stop, patience=LEAVING_SECONDS)
            if bridge.teaching:
                start(bridge.teaching.run, stop)
        if options.webhook:
            start(options.webhook.run, stop, patience=LEAVING_SECONDS)
        stack.callback(stop.set)
        stack.callback(setattr, server, "should_exit", True)
        log.info("open %s", _link(options, listener.getsockname()[1], token))
        yield


@contextmanager
def _naming(flag: str) -> Iterator[None]:
    try:
        yield
    except OnlearnError as error:
        raise type(error)(f"{flag}: {error}") from error


def _link(options: Options, port: int, token: str | None) -> str:
    host = socket.gethostname() if options.host in ("0.0.0.0", "::") else options.host.strip("[]")
    link = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
    return f"{link}?token={'YOUR_TOKEN' if options.token else token}" if token else link
