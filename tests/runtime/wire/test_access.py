"""Keys, privacy, and what the daemon must never do."""

import json
import stat
import subprocess
import sys
import urllib.request

import pytest
from faults import code_of, injecting
from pictures import TINY_FLAGS, stream

from onlearn.runtime import Client, OnlearnError
from onlearn.runtime.client.local_daemon import LocalDaemon, free_endpoints
from onlearn.runtime.wire.keys import Key, KeyFolder
from onlearn.runtime.wire.listener import Access

RED = stream(["red"], 1, seed=9)[0][0]

SPY = """
import sys

def spy(event, arguments):
    if event in ("pickle.find_class", "socket.connect", "socket.getaddrinfo", "socket.sendto"):
        print("SPIED", event, arguments[-1], file=sys.stderr)

sys.addaudithook(spy)
"""


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, onlearn):
    """A taught daemon with keys, in a folder that was open to all."""
    folder = tmp_path_factory.mktemp("guarded")
    onlearn("keys", "add", folder / "keys", "teacher", "--teach", "-o", folder / "teacher.key")
    onlearn("keys", "add", folder / "keys", "asker", "-o", folder / "asker.key")
    (folder / "state").mkdir(mode=0o755)
    port = free_endpoints(1)[0].rpartition(":")[2]
    flags = *TINY_FLAGS, f"--keys={folder}/keys", f"--metrics={port}"
    daemon = LocalDaemon(folder / "state", folder / "log", *flags, key=folder / "teacher.key")
    with injecting(folder, SPY, into="onlearn.runtime"), daemon:
        list(daemon.client.learn_many(stream(["red", "blue"], 12)))
        daemon.client.flush()
        daemon.folder, daemon.health = folder, f"http://127.0.0.1:{port}/health"
        yield daemon


def connect(daemon, key, timeout=30):
    return Client(daemon.learn, daemon.predict, key=key, timeout=timeout, retries=0)


def test_a_key_for_predictions_cannot_teach_read_or_delete(guarded):
    with connect(guarded, guarded.folder / "asker.key") as client:
        assert client.predict(RED).label == "red"
        for call in (
            lambda: client.learn(RED, "red"),
            lambda: client.delete_class("red"),
            client.count_samples,
        ):
            assert code_of(call) == "refused"
    assert guarded.client.status()["classes"]["red"]["seen"] == 12
    assert "which may not teach" in guarded.log_path.read_text()


@pytest.mark.parametrize("kind", ["no key", "an unlisted key", "another daemon's key"])
def test_strangers_are_refused_on_both_sockets(guarded, tmp_path, kind):
    daemons = KeyFolder(guarded.folder / "keys").key.public if kind == "an unlisted key" else None
    Key.new(daemons).write(tmp_path / "key")
    with connect(guarded, None if kind == "no key" else tmp_path / "key", timeout=2) as client:
        assert code_of(client.status) == code_of(lambda: client.predict(RED)) == "refused"


def test_a_running_daemon_follows_its_list_even_on_open_connections(guarded, onlearn, tmp_path):
    keys = guarded.folder / "keys"
    onlearn("keys", "add", keys, "visitor", "--teach", "-o", tmp_path / "key")
    with connect(guarded, tmp_path / "key") as client:
        assert client.status()["accepted"] and client.predict(RED)
        onlearn("keys", "revoke", keys, "visitor")
        for call in client.status, lambda: client.predict(RED):
            assert code_of(call) == "refused"
    with connect(guarded, tmp_path / "key") as client:
        assert code_of(client.status) == "refused"
    listed = json.loads(onlearn("keys", "list", keys, "--json").stdout)
    assert {name: client["right"] for name, client in listed.items()} == {
        "teacher": "teach",
        "asker": "predict",
    }


def test_commands_and_metrics_carry_their_keys(guarded, onlearn):
    endpoints = {"ONLEARN_LEARN": guarded.learn, "ONLEARN_PREDICT": guarded.predict}
    assert "red" in onlearn("classes", "--key", guarded.folder / "teacher.key", env=endpoints).stdout
    asker = endpoints | {"ONLEARN_KEY": str(guarded.folder / "asker.key")}
    assert "only for predictions" in onlearn("status", env=asker).stdout
    assert "refuses this key" in onlearn("classes", "delete", "red", "--yes", env=asker, status=1).stderr
    with urllib.request.urlopen(guarded.health) as reply:
        assert json.load(reply) == {"learner": True, "server": True}


def test_the_folder_and_the_keys_are_private(guarded):
    paths = [path for name in ("state", "keys") for path in (guarded.folder / name).glob("**/*")]
    paths += [guarded.state, guarded.folder / "keys", guarded.folder / "asker.key"]
    assert len(paths) > 15
    assert [path for path in paths if path.exists() and path.stat().st_mode & 0o077] == []
    assert Key.read(guarded.folder / "asker.key").secret not in "".join(
        path.read_text() for path in (guarded.folder / "keys").iterdir()
    )


def test_nothing_is_unpickled_and_python_opens_no_connection(guarded):
    assert "SPIED" not in guarded.log_path.read_text()
    control = SPY + "import pickle; pickle.loads(pickle.dumps(sys.exit))"
    assert "SPIED" in subprocess.run([sys.executable, "-c", control], capture_output=True, text=True).stderr


def test_a_folder_that_holds_other_things_keeps_its_permissions(tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "mine").touch()
    KeyFolder.made_if_missing(tmp_path)
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o755


@pytest.mark.parametrize("endpoint", ["tcp://0.0.0.0:1", "tcp://*:1", "tcp://[::]:1", "tcp://eth0:1"])
def test_leaving_loopback_takes_keys_or_a_switch(endpoint, tmp_path):
    with pytest.raises(OnlearnError, match="--keys or --insecure"):
        Access().check(endpoint)
    Access(keys=tmp_path).check(endpoint)
    Access(insecure=True).check(endpoint)


def test_a_bad_key_file_is_named_and_a_bad_list_shuts_everyone_out(tmp_path):
    keys = KeyFolder.made_if_missing(tmp_path / "keys")
    keys.add("robot", "teach", path := tmp_path / "robot.key")
    for name, output, cause in ("robot", tmp_path / "new", "has a key already"), ("other", path, "exists"):
        with pytest.raises(OnlearnError, match=cause):
            keys.add(name, "teach", output)
    fields = json.loads(path.read_text())
    for text, cause in [
        ("hello", "not made by"),
        (json.dumps(fields | {"format": 2}), "upgrade"),
        (json.dumps(fields | {"public": fields["daemon"]}), "not a whole key"),
        (json.dumps(fields | {"daemon": " " * 40}), "not a whole key"),
    ]:
        path.write_text(text)
        with pytest.raises(OnlearnError, match=cause):
            Client(key=path)
    path.write_text(json.dumps(fields))
    path.chmod(0o644)
    with pytest.raises(OnlearnError, match="chmod 600"):
        Client(key=path)
    assert keys.allows(fields["public"], "teach")
    (keys.path / "allowed.json").unlink()
    assert not keys.allows(fields["public"], "predict")
