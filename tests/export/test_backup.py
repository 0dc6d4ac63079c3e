"""`onlearn backup`."""

import json
import threading

import pytest
from cameras import until
from faults import small_disk
from keep_format import QUESTIONS, extracted
from pictures import TINY_FLAGS, stream

from onlearn.benchmarks.reliability.audit import check_store
from onlearn.export.backup import backup
from onlearn.export.file_names import snapshots_in
from onlearn.export.integrity import in_service, is_intact
from onlearn.export.snapshot import Snapshot
from onlearn.runtime import Client
from onlearn.runtime.client.local_daemon import LocalDaemon
from onlearn.trainer import Learner


def test_each_copy_of_a_busy_daemon_opens_with_all_that_was_acknowledged(tmp_path, caplog):
    flags = *TINY_FLAGS, "--keep-snapshots=1", "--snapshot-interval=0"
    with LocalDaemon(tmp_path / "state", tmp_path / "log", *flags) as daemon:
        done, flushes, copies = threading.Event(), [], {}

        def teach():  # each flush replaces a checkpoint, the network and the snapshot
            with Client(daemon.learn, daemon.predict) as client:
                while not done.is_set():
                    list(client.learn_many(stream(["red", "blue"], 3, seed=len(flushes))))
                    flushes.append(client.flush())

        (thread := threading.Thread(target=teach)).start()
        try:
            until(lambda: flushes)
            while len(flushes) < 6 or len(copies) < 8:
                copies[copy := tmp_path / f"copy-{len(copies)}"] = 6 * len(flushes)
                backup(daemon.state, copy)
                done.wait(0.05)
        finally:
            done.set()
            thread.join()
    for copy, acknowledged in copies.items():
        check_store(copy)
        assert snapshots_in(copy) and all(map(is_intact, snapshots_in(copy)))
        with Learner(folder=copy) as learner:
            assert learner.status()["accepted"] >= acknowledged
    assert not caplog.text
    with LocalDaemon(copy, tmp_path / "copy.log") as daemon:
        assert daemon.client.flush()["published"] and daemon.client.predict(QUESTIONS[0]).top[0][0] == "red"
    assert "warning" not in daemon.log_path.read_text()


def test_a_stopped_folder_is_copied_privately_with_its_pin_its_log_and_its_crops(onlearn, tmp_path):
    (state, expected), copy = extracted(2, tmp_path), tmp_path / "backups/copy"
    (state / "cameras.json").write_text("{}")
    result = json.loads(onlearn("backup", state, "-o", copy, "--json").stdout)
    assert result["snapshot"] == expected["history"][-1]["snapshot"]
    copied = {path.relative_to(copy) for path in copy.rglob("*") if path.is_file()}
    assert {"cameras.json", "forgetting.jsonl", "in-service"} <= {path.name for path in copied}
    assert all((copy / p).read_bytes() == (state / p).read_bytes() for p in copied if p.name != "onlearn.db")
    assert not any(path.stat().st_mode & 0o077 for path in [copy, *copy.rglob("*")])
    assert dict(Snapshot(in_service(copy)).predict(QUESTIONS[0], 5).top) == pytest.approx(
        dict(expected["top"][0]), abs=1e-3
    )
    assert "is not empty" in onlearn("backup", state, "-o", copy, status=1).stderr
    assert "inside the state folder" in onlearn("backup", state, "-o", state / "weights/b", status=1).stderr
    assert "not a state folder" in onlearn("backup", tmp_path, "-o", tmp_path / "new", status=1).stderr
    assert not (tmp_path / "new").exists()


def test_a_copy_that_finds_no_room_says_so_and_leaves_nothing(onlearn, tmp_path):
    state, _ = extracted(2, tmp_path)
    with small_disk(tmp_path / "disk", 2) as disk:
        assert "is full" in onlearn("backup", state, "-o", disk / "copy", status=1).stderr
        assert not list(disk.iterdir())
