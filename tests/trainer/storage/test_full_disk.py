"""A small disk that really fills."""

import shutil

import numpy as np
from cameras import until
from faults import code_of, fill, hogging, is_running, small_disk
from pictures import TINY_FLAGS, stream

from onlearn.benchmarks.reliability.audit import check_store
from onlearn.runtime.client.local_daemon import LocalDaemon

RED = stream(["red"], 1, seed=9)[0][0]


def noise(count):
    rng = np.random.default_rng(0)
    return ((rng.integers(0, 256, (64, 64, 3), np.uint8), "noise") for _ in range(count))


def test_a_full_disk_refuses_samples_keeps_all_else_working_and_is_recovered_from(tmp_path):
    flags = *TINY_FLAGS, "--probes=0", "--keep-snapshots=2", "--method=er", "--stream-batch=50"
    with small_disk(tmp_path / "disk", 100) as disk:
        with LocalDaemon(disk / "state", disk / "log", *flags) as daemon:
            client = daemon.client
            list(client.learn_many([*stream(["red", "green", "blue"], 12), *noise(400)]))
            client.flush()

            # Little by little.
            while not client.status()["disk_full"]:
                fill(disk / "other", leaving=shutil.disk_usage(disk).free - 2**20)
            assert code_of(lambda: client.learn(RED, "red")) == "disk_full"
            assert shutil.disk_usage(disk).free > 2**23 and client.flush()["published"]
            assert client.delete_class("noise")["samples"] == 400
            assert client.learn(RED, "red") == 437
            client.flush()

            # By another program, to the last byte.
            fill(disk / "other")
            assert code_of(lambda: client.learn(RED, "red")) == "disk_full"
            assert client.predict(RED).label == "red"
            assert client.delete_class("green")["samples"] == 12
            assert client.server_status()["labels"] == ["red", "blue"]
            assert client.flush()["published"]  # it has nothing to write
            (disk / "other").unlink()
            assert client.learn(RED[::-1], "red") == 438  # it waits for a full batch
            children = daemon.children().values()
            daemon.process.kill()
            until(lambda: not any(map(is_running, (child.pid for child in children))))

        with hogging(disk / "other") as stop_hogging, LocalDaemon(disk / "state", disk / "log") as daemon:
            client = daemon.client
            assert client.status()["accepted"] == 438 and client.predict(RED).label == "red"
            assert code_of(client.flush) == code_of(lambda: client.learn(RED, "red")) == "disk_full"
            stop_hogging()
            assert client.delete_samples(ids=[1])["samples"] == 1
            (disk / "other").unlink()
            until(lambda: client.status()["backlog"] == 0)
            list(client.learn_many(stream(["yellow"], 12)))
            assert client.flush()["published"] and "yellow" in client.server_status()["labels"]
        check_store(disk / "state")
        assert "Traceback" not in daemon.log_path.read_text()
