"""The operator's renamings and deletions, whatever befalls a device or the server meanwhile."""

import shutil

import pytest
from internals import stages_of
from pictures import stream, tiny

from onlearn.benchmarks.fleet.in_process import Device, exchange
from onlearn.runtime.fleet.overview import overview
from onlearn.trainer.fleet.membership import Membership
from onlearn.trainer.pipeline.fleet_member import FleetMember

RED, GREEN, BLUE, YELLOW = (stream([label], 8) for label in ("red", "green", "blue", "yellow"))


def test_the_operators_edits_reach_a_device_that_was_away_and_its_old_contribution(fleet):
    fleet.open("a", RED + BLUE), fleet.open("b", GREEN + stream(["red"], 5, seed=1)), fleet.open("c")
    fleet.settle()
    fleet.folder.add_edit("default", "red", None)
    fleet.folder.add_edit("default", "green", "blue")
    for _ in range(2):
        fleet.settle("ac")
        assert fleet.labels("a") == fleet.labels("c") == {"blue"}
        assert stages_of(fleet.devices["c"]).current.version.aggregate.sums.samples == 16
        fleet.restart_server()
    fleet.settle()
    assert list(fleet.devices["b"].status()["classes"]) == ["blue"]

    fleet.open("d", GREEN)  # a newcomer's class, and one that is taught again, are new classes
    for sample in RED:
        fleet.devices["b"].learn(*sample)
    fleet.settle()
    assert fleet.labels("c") == {"red", "green", "blue"}


@pytest.mark.parametrize("survived", range(3))
def test_a_death_between_edits_repeats_none_on_the_wrong_class(fleet, monkeypatch, survived):
    def change(store, change=Membership.change, lives=iter(range(survived)), **changes):  # noqa: B008
        if "edit_count" in changes and next(lives, None) is None:
            raise KeyboardInterrupt
        change(store, **changes)

    fleet.open("a", BLUE + GREEN), fleet.open("b", RED)
    fleet.settle()
    fleet.folder.add_edit("default", "red", None)
    fleet.folder.add_edit("default", "blue", "red")
    fleet.aggregator.follow_operator()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Membership, "change", change)
        exchange(fleet.aggregator, "a", fleet.devices["a"])
    fleet.devices["a"].close()
    again = fleet.open("a")
    fleet.settle()
    assert again.status()["classes"]["red"]["stored"] == 8 and fleet.labels("b") == {"red", "green"}


def test_a_device_that_is_restored_from_a_backup_carries_the_edits_out_again(fleet):
    fleet.open("a", RED + BLUE), fleet.open("b", GREEN)
    fleet.settle()
    fleet.devices["a"].close()
    shutil.copytree(fleet.root / "a", fleet.root / "backup")
    fleet.folder.add_edit("default", "red", None)
    fleet.folder.add_edit("default", "blue", "navy")
    for _ in range(2):
        shutil.rmtree(fleet.root / "a")
        shutil.copytree(fleet.root / "backup", fleet.root / "a")
        device = fleet.open("a")
        fleet.aggregator.follow_operator()
        exchange(fleet.aggregator, "a", device)
        fleet.settle("b")
        assert fleet.labels("b") == {"navy", "green"}
        fleet.settle()
        assert fleet.labels("b") == {"navy", "green"} and list(device.status()["classes"]) == ["navy"]
        device.close()


def test_edits_outlast_the_loss_of_all_that_the_server_can_make_again(fleet):
    fleet.open("a", RED + BLUE), fleet.open("b", GREEN)
    fleet.settle()
    fleet.folder.add_edit("default", "red", None)
    for name in "groups", "reports":
        shutil.rmtree(fleet.folder.path / name)
    fleet.restart_server()
    fleet.settle()
    assert fleet.labels("a") == fleet.labels("b") == {"blue", "green"}


def test_a_device_that_has_left_comes_back_as_a_newcomer(fleet):
    device = fleet.open("a", RED + BLUE)
    fleet.open("b", GREEN)
    fleet.settle()
    FleetMember(device._driver(None)).leave()
    fleet.folder.add_edit("default", "red", None)
    fleet.settle("b")
    assert fleet.labels("b") == {"blue", "green"}
    fleet.settle()
    assert fleet.labels("a") == fleet.labels("b") == {"red", "blue", "green"}


def test_edits_reach_a_device_whose_guard_refuses_the_fleets_readout(fleet):
    device = fleet.open("a", RED + GREEN, method="er")
    for sample in stream(["red", "green"], 8, seed=4):
        device.learn(*sample, role="probe")
    fleet.open("c", BLUE + YELLOW, method="er")
    fleet.settle()
    other = {"red": "green", "green": "red"}
    swapped = [(image, other[label]) for image, label, _ in stream(["red", "green"], 60, seed=4)]
    fleet.open("b", swapped, method="er")
    fleet.folder.add_edit("default", "blue", None)
    fleet.settle("bc")
    fleet.folder.add_edit("default", "yellow", "gold")
    fleet.settle()
    assert device.status()["fleet"]["refusal"] and fleet.labels("a") == {"red", "green", "gold"}
    device.close()
    assert fleet.open("a", method="er").status()["fleet"]["classes"] == ["gold"]


def test_a_class_of_an_absent_device_goes_by_its_new_name(fleet):
    fleet.open("a", RED + BLUE + GREEN)
    fleet.settle()
    for edit in ("default", "red", "crimson"), ("default", "blue", None), ("other", "green", None):
        fleet.folder.add_edit(*edit)
    assert overview(fleet.folder)["devices"]["a"]["questions"]["default"]["classes"] == ["crimson", "green"]


def test_a_device_that_cannot_carry_out_an_edit_is_not_asked_without_a_pause(fleet):
    fleet.open("a", RED + BLUE)
    fleet.settle()
    fleet.folder.add_edit("default", "red", None)
    fleet.aggregator.follow_operator()
    assert fleet.aggregator.has_news_for("a")
    with Device(tiny(readout="trained")) as unfit:
        exchange(fleet.aggregator, "a", unfit)
    assert not fleet.aggregator.has_news_for("a")
