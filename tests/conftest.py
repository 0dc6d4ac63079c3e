import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from pictures import TINY_FLAGS, stream

from onlearn.runtime.client.local_daemon import LocalDaemon
from onlearn.trainer.storage.state_folder import StateFolder

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, and spinning threads would fight


@pytest.fixture(scope="session")
def data():
    """A folder with the public sets `formats`, `parking`, `scenes` and `videos`."""
    if "ONLEARN_TEST_DATA" not in os.environ:
        pytest.skip("ONLEARN_TEST_DATA is not set")
    return Path(os.environ["ONLEARN_TEST_DATA"])


@pytest.fixture
def state(tmp_path):
    with closing(StateFolder(tmp_path / "state")) as opened:
        yield opened


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    """Shared, and taught red, green and blue. A test may teach it more."""
    folder = tmp_path_factory.mktemp("daemon")
    with LocalDaemon(folder / "state", folder / "log", *TINY_FLAGS) as running:
        list(running.client.learn_many(stream(["red", "green", "blue"], 30, domains=["day", "night"])))
        running.client.flush()
        yield running


@pytest.fixture(scope="session")
def onlearn():
    def run(*words, status=0, env=None, typed=""):
        command = [sys.executable, "-m", "onlearn.runtime", *map(str, words)]
        done = subprocess.run(
            command, input=typed, capture_output=True, text=True, timeout=300, env=os.environ | (env or {})
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
