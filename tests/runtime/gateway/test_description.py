"""The OpenAPI description, tried by schemathesis."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from cameras import free_port
from pictures import TINY_FLAGS, stream
from web import TEACH

from onlearn.runtime.client.local_daemon import LocalDaemon

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.mark.slow
def test_no_request_that_it_suggests_gives_a_server_error_or_an_undescribed_reply(tmp_path):
    port = free_port()
    flags = *TINY_FLAGS, f"--http={port}", f"--token={TEACH}"
    with LocalDaemon(tmp_path / "state", tmp_path / "log", *flags) as daemon:
        list(daemon.client.learn_many(stream(["red", "blue"], 12)))
        daemon.client.flush()
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"http://127.0.0.1:{port}/openapi.json",
        ]
        command += [f"--checks={CHECKS}", "--seed=1", "--max-examples=20", "--phases=coverage,fuzzing"]
        command += [
            "--request-timeout=60",
            "--suppress-health-check=all",
            "-H",
            f"Authorization: Bearer {TEACH}",
        ]
        environment = os.environ | {"no_proxy": "127.0.0.1"}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]
    assert "Traceback" not in daemon.log_path.read_text()
