"""Run once for each format of a fleet's folder: it adds one to tests/stored, with two devices' sums."""

import contextlib
import tarfile
import tempfile
from pathlib import Path

from keep_format import STORED, anonymous
from pictures import desks, stream, tiny

from onlearn.benchmarks.fleet.in_process import Device, aggregator_for, settle
from onlearn.runtime.fleet.folder import FleetFolder, Stored

if __name__ == "__main__":
    path = (STORED / f"fleet-{Stored().format}.tar.xz").resolve()
    settings = tiny(layout="none", train_blocks=1)
    with (
        tempfile.TemporaryDirectory() as root,
        contextlib.chdir(root),
        Device(settings) as a,
        Device(settings) as b,
    ):
        for sample in stream(["red", "green"], 30, domains=["day", "night"]):
            a.learn(*sample)
        for frame, boxes in desks(["blue", "yellow"], 2):
            b.learn(frame, boxes=boxes, complete=True)
        settle(aggregator_for(Path("fleet"), "ab"), {"a": a, "b": b})
        FleetFolder(Path("fleet")).add_edit("default", "green", "lime")
        with tarfile.open(path, "x:xz", preset=9) as archive:
            archive.add("fleet", filter=anonymous)
