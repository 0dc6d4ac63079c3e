"""A network camera on loopback, and a real `onlearn camera` to watch it."""

import json
import re
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import cv2
import numpy as np
from pictures import COLOURS

from onlearn.runtime.client.local_daemon import free_endpoints
from onlearn.runtime.demo import drawing
from onlearn.trainer.samples import Box

RADIUS = 36


def free_port():
    return int(free_endpoints(1)[0].rpartition(":")[2])


def until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def disc_box(x, y):
    return Box(x - RADIUS, y - RADIUS, 2 * RADIUS, 2 * RADIUS)


@cache
def _clutter():
    return np.asarray(drawing.place(np.random.default_rng(1), 480).convert("L"))[:320] // 3 + 120


def scene(*discs):
    """A pale, cluttered 480 x 320 frame with a spotted disc for each `(colour, x, y)`."""
    image = cv2.cvtColor(_clutter(), cv2.COLOR_GRAY2RGB)
    for colour, x, y in discs:
        cv2.circle(image, (x, y), RADIUS, COLOURS[colour], -1)
        for right, down in (-14, -12), (16, -6), (-4, 17):
            cv2.circle(image, (x + right, y + down), 5, [value // 2 for value in COLOURS[colour]], -1)
    return image


def teach_discs(client, labels):
    """A few complete frames, with a disc of each colour in `labels` under its label."""
    rng = np.random.default_rng(0)
    for _ in range(6):
        columns = rng.permutation([80, 240, 400]) + rng.integers(-35, 35, 3)
        discs = [
            (colour, int(x), int(rng.integers(50, 270))) for colour, x in zip(labels, columns, strict=False)
        ]
        boxes = [{"label": labels[colour], "box": disc_box(x, y)} for colour, x, y in discs]
        client.learn(scene(*discs), boxes=boxes, complete=True)
    client.flush()


class NetworkCamera:
    """Streams whatever it is showing as MJPEG, in a loop, while it is plugged in."""

    def __init__(self, frames):
        self.show(frames)
        self.port = free_port()
        self.url = f"http://admin:hunter2@127.0.0.1:{self.port}/video?password=hunter2"
        self._server = None

    def show(self, frames):
        self._jpegs = [cv2.imencode(".jpg", frame[..., ::-1])[1].tobytes() for frame in frames]

    def plug_in(self):
        camera = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
                self.end_headers()
                for number in count():
                    jpegs = camera._jpegs
                    jpeg = jpegs[number % len(jpegs)]
                    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                    if camera._server is not self.server:
                        return
                    self.wfile.write(head.encode() + jpeg + b"\r\n")
                    time.sleep(0.05)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self._server.handle_error = lambda *_: None  # a viewer that leaves
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def unplug(self):
        if server := self._server:
            self._server = None
            server.shutdown()
            server.server_close()

    def __enter__(self):
        self.plug_in()
        return self

    def __exit__(self, *_):
        self.unplug()


class App:
    def __init__(self, log_path):
        self.log_path = log_path
        self.learn, self.predict, self.publish, self.late_labels = free_endpoints(4)

    def http(self, path, body=None, **headers):
        """The status and the body, decoded if it is JSON."""
        if isinstance(body, dict):
            body, headers = json.dumps(body).encode(), headers | {"Content-Type": "application/json"}
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
        )
        try:
            response = opener.open(urllib.request.Request(self.url + path, body, named), timeout=60)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            data = response.read()
        return response.status, json.loads(data) if response.headers[
            "Content-Type"
        ] == "application/json" else data

    def live(self):
        return self.http("api/live")[1]


@contextmanager
def camera_app(source, folder, *flags, env=None):
    """On free ports. Later flags win, so `--learn` may name a daemon that runs."""
    app = App(folder / "camera.log")
    sockets = {
        "learn": app.learn,
        "predict": app.predict,
        "publish": app.publish,
        "late-labels": app.late_labels,
    }
    command = [sys.executable, "-m", "onlearn.runtime", "camera", str(source), "--port=0"]
    with app.log_path.open("w") as log:
        words = [*command, *(f"--{name}={value}" for name, value in sockets.items()), *map(str, flags)]
        app.process = subprocess.Popen(words, stdout=log, stderr=log, env=env)
    try:

        def link():
            assert app.process.poll() is None, app.log_path.read_text()
            return re.search(r"open http://\S+:(\d+)/(\S*)", app.log_path.read_text())

        port, app.query = until(link).groups()
        app.url = f"http://127.0.0.1:{port}/"
        yield app
    finally:
        app.process.terminate()
        app.process.wait(90)
    assert "Traceback" not in app.log_path.read_text() and "hunter2" not in app.log_path.read_text()
