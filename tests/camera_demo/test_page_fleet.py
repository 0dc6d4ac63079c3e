"""The page of a device that knows classes from a fleet."""

import pytest
from pages import MARKUP, open_page, teach
from pictures import stream, tiny
from playwright.sync_api import expect

from onlearn.benchmarks.fleet.in_process import Device, aggregator_for, settle

pytestmark = pytest.mark.slow


def test_the_other_devices_classes_are_named_as_text_until_it_leaves(rig, page, tmp_path):
    teach(rig, red=8)
    with Device(tiny()) as other:
        for image, *_ in stream(["green"], 8):
            other.learn(image, MARKUP)
        settle(aggregator_for(tmp_path / "fleet", "ab"), {"a": other, "b": rig.client}, agree_on_tails=False)
    open_page(page, rig)
    note = page.locator("#fleet-classes")
    expect(note).to_have_text(f"Also known, from the fleet's other devices: {MARKUP}.")
    rig.client.leave_fleet()
    expect(note).to_be_hidden()
