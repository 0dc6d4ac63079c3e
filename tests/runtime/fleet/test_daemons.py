"""Rounds with real daemons, through their sockets, and the commands that need no Flower running."""

import json

import pytest
from pictures import TINY_FLAGS, stream

from onlearn.benchmarks.fleet.in_process import exchange
from onlearn.runtime.client import client as client_module
from onlearn.runtime.client.channel import DaemonError
from onlearn.runtime.client.local_daemon import LocalDaemon
from onlearn.trainer.fleet.messages import Parcel

RED, GREEN = stream(["red"], 8), stream(["green"], 8)


def test_a_daemon_that_was_taught_nothing_serves_the_fleets_classes_until_it_leaves(
    fleet, tmp_path, onlearn, monkeypatch
):
    monkeypatch.setattr(client_module, "PART_BYTES", 100_000)  # so that a tiny aggregate has parts
    fleet.open("a", RED + GREEN)
    fleet.settle()
    with LocalDaemon(tmp_path / "b", tmp_path / "log", *TINY_FLAGS, "--train-blocks=0") as daemon:
        client, sockets = daemon.client, ("--learn", daemon.learn, "--predict", daemon.predict)
        exchange(fleet.aggregator, "b", client)
        assert client.flush()["published"]
        expected = fleet.devices["a"].predict(GREEN[0][0]).top[0][0]
        assert client.predict(GREEN[0][0]).top[0][0] == expected == "green"
        assert "from other devices, green, red" in onlearn("status", *sockets).stdout
        assert "onlearn fleet delete" in onlearn("classes", "delete", "red", "-y", *sockets, status=1).stderr
        onlearn("backup", daemon.state, "-o", tmp_path / "copy")
        onlearn("report", daemon.state, "-o", tmp_path / "report.html")

        instruction = fleet.aggregator.instructions_for("b")["default"].text
        for parcel, cause in (
            (Parcel("{}"), "malformed"),
            (Parcel(instruction, {"aggregate": b"x"}), "safetensors"),
        ):
            with pytest.raises(DaemonError, match=cause):
                client.fleet_round(parcel)

        onlearn("fleet", "leave", "--learn", daemon.learn)
        assert client.server_status()["labels"] == [] and client.status()["fleet"] is None
    with LocalDaemon(tmp_path / "copy", tmp_path / "log") as restored:
        restored.client.learn(*stream(["blue"], 1)[0])
        restored.client.flush()
        assert set(restored.client.server_status()["labels"]) == {"red", "green", "blue"}


def test_the_operators_commands_and_their_refusals(tmp_path, onlearn):
    shop, file = tmp_path / "shop", tmp_path / "scale.fleet"
    onlearn("fleet", "init", shop, "--address", "hub.local")
    onlearn("fleet", "add", shop, "scale", "-o", file)
    assert json.loads(file.read_text())["address"] == "hub.local:7490" and file.stat().st_mode & 0o77 == 0
    for words, status, cause in (
        (["init", shop, "--address", "hub"], 1, "is not empty"),
        (["init", tmp_path / "other", "--address", "https://hub"], 2, "--address cannot be"),
        (["add", shop, "Scale", "-o", tmp_path / "again"], 1, "already a device"),
        (["add", shop, "../up", "-o", tmp_path / "again"], 2, "cannot name"),
        (["add", shop, "other", "-o", file], 1, "exists"),
        (["remove", shop, "other"], 1, "no device 'other'"),
        (["delete", shop, "mug", "-y"], 1, "no device has reported a class 'mug'"),
        (["status", tmp_path], 1, "not a fleet's folder"),
        (["join", shop / "fleet.json"], 1, "not a device's file"),
    ):
        assert cause in onlearn("fleet", *words, status=status).stderr
    assert json.loads(onlearn("fleet", "status", shop, "--json").stdout)["devices"] == {
        "scale": {"seen": None, "problem": None, "questions": {}}
    }
    assert not (tmp_path / "again").exists() and not (tmp_path / "other").exists()
