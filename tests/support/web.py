"""Calling the HTTP API."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager

import requests
from cameras import free_port, until

from onlearn.runtime.client.local_daemon import free_endpoints

TEACH, ASK = "teach-token", "ask-token"


class Api:
    def __init__(self, port, token=None):
        self.port, self.token, self.url = port, token, f"http://127.0.0.1:{port}"

    def request(self, method, path, headers=(), **options):
        headers = ({"Authorization": f"Bearer {self.token}"} if self.token else {}) | dict(headers)
        with requests.Session() as session:
            session.trust_env = False
            return session.request(method, self.url + path, headers=headers, timeout=120, **options)

    def get(self, op, **fields):
        return self.request("GET", f"/v1/{op}", params=_texts(fields))

    def post(self, op, image=None, headers=(), /, **fields):
        return self.request(
            "POST", f"/v1/{op}", headers, data=_texts(fields), files=image and {"image": image}
        )

    @contextmanager
    def begun(self, path, length):
        """The reply to a POST whose body never comes, as a file."""
        with socket.create_connection(("127.0.0.1", self.port), 60) as connection:
            head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {self.token}\r\n"
            head += f"Content-Type: multipart/form-data; boundary=x\r\nContent-Length: {length}\r\n"
            connection.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
            with connection.makefile() as reply:
                yield reply


def _texts(fields):
    return {key: json.dumps(value) if isinstance(value, list) else value for key, value in fields.items()}


def failure(response):
    return response.status_code, response.json()["error"]["code"]


def curl(*words):
    command = ["curl", "--silent", "--show-error", "--noproxy", "*", *map(str, words)]
    return json.loads(subprocess.run(command, capture_output=True, check=True, timeout=120).stdout)


@contextmanager
def served(state, log, *flags, python=()):
    """`onlearn serve --http`, once it is ready."""
    port, [predict] = free_port(), free_endpoints(1)
    command = [sys.executable, *python, "-m", "onlearn.runtime", "serve", state, "--predict", predict]
    with (
        log.open("w") as file,
        subprocess.Popen([*command, f"--http={port}", *flags], stderr=file) as process,
    ):
        try:
            until(lambda: "server ready" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield Api(port)
        finally:
            process.terminate()
    assert process.returncode == 0
