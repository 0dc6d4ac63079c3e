"""What waits for the broker: a bounded queue of messages, and the picture of each region's last change."""

import logging
import math
import threading
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from onlearn.camera_demo.mqtt.connection import Message
from onlearn.camera_demo.mqtt.topics import Topics, as_json
from onlearn.camera_demo.watching.events import Event
from onlearn.camera_demo.watching.publishing import Report

log = logging.getLogger(__name__)

MOST_QUEUED = 1000


class Outbox:
    """Any thread may add to it, and none waits for the broker to do so."""

    def __init__(self, topics: Topics, earlier: list[Event]) -> None:
        self._topics, self._lock = topics, threading.Lock()
        self._queue: deque[Message] = deque(maxlen=MOST_QUEUED)
        self._pictures = {topics.of(one.camera, one.region, "picture"): one.picture for one in earlier}
        self._is_dropping, self._too_many_bytes = False, math.inf
        self.has_news = threading.Event()

    def take(self, report: Report) -> None:
        for event in report.events:
            with self._lock:
                self._pictures[self._topics.of(event.camera, event.region, "picture")] = event.picture
            fields = {key: value for key, value in event.published().items() if key != "picture"}
            self.add(self._topics.of(event.camera, event.region, "event"), fields)

    def add(self, topic: str, fields: object) -> None:
        with self._lock:
            if len(self._queue) == MOST_QUEUED and not self._is_dropping:
                log.warning("%d events wait for the broker, so the oldest are dropped", MOST_QUEUED)
                self._is_dropping = True
            self._queue.append(Message(topic, as_json(fields), retain=False))
        self.has_news.set()

    def pictures(self, topics: Collection[str]) -> dict[str, bytes]:
        """Any others are of regions that are gone, and are forgotten."""
        with self._lock:
            self._pictures = {topic: jpeg for topic, jpeg in self._pictures.items() if topic in topics}
            return {topic: jpeg for topic, jpeg in self._pictures.items() if len(jpeg) < self._too_many_bytes}

    def hold_back_pictures(self, size: int) -> None:
        """A broker's only word on a packet that is over its limit is to hang up."""
        log.warning("the broker hung up on a picture of %d KB, so none that large is sent", size // 1000)
        self._too_many_bytes = size

    @contextmanager
    def sending(self) -> Iterator[list[Message]]:
        """If that fails, the messages wait again."""
        with self._lock:
            self.has_news.clear()
            messages = list(self._queue)
            self._queue.clear()
        try:
            yield messages
        except Exception:
            with self._lock:
                self._queue = deque([*messages, *self._queue], maxlen=MOST_QUEUED)
            raise
        self._is_dropping = False
