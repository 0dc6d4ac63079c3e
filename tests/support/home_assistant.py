"""A real Home Assistant on loopback, with its MQTT integration, seen through its REST API."""

import json
import os
import subprocess
import urllib.request
from pathlib import Path

import pytest
from cameras import free_port, until

CONFIGURATION = """\
api:
logger:
  default: warning
automation: !include automations.yaml
"""


class HomeAssistant:
    def __init__(self, folder, broker, automations):
        if not (python := os.environ.get("ONLEARN_TEST_HOME_ASSISTANT")):
            pytest.skip("ONLEARN_TEST_HOME_ASSISTANT is not set")
        self._folder, self._port = folder, free_port()
        main = Path(__file__).with_name("home_assistant_main.py")
        self._command = [python, "-I", main, folder, str(broker.port)]
        folder.mkdir()
        (folder / "configuration.yaml").write_text(CONFIGURATION)
        (folder / "automations.yaml").write_text(automations)

    def start(self):
        (token := self._folder / "token").write_text("")
        with (self._folder / "log").open("ab") as log:
            environment = os.environ | {"SETUP_PORT": str(self._port)}
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log, env=environment)

        def started():
            assert self._process.poll() is None, self.log()
            return token.read_text()

        try:
            self._token = until(started)
        except BaseException:
            self._process.kill()
            raise

    def stop(self):
        self._process.terminate()
        self._process.wait(90)

    def log(self):
        return (self._folder / "log").read_text()

    def api(self, path, body=None):
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"http://127.0.0.1:{self._port}/api/{path}", data, headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
            is_json = reply.headers.get_content_type() == "application/json"
            return json.load(reply) if is_json else reply.read()

    def states(self):
        return {entity["entity_id"]: entity["state"] for entity in self.api("states")}

    def attributes(self, entity):
        return self.api(f"states/{entity}")["attributes"]

    def wait_for(self, wanted):
        """A state of None means that there is no such entity."""
        try:
            until(lambda: wanted == {key: self.states().get(key) for key in wanted})
        except AssertionError:
            pytest.fail(f"wanted {wanted}, and has {self.states()}\n{self.log()}")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
