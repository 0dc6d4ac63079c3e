"""A fleet's folder that a release has stored opens whole."""

import tarfile

from keep_format import STORED

from onlearn.runtime.fleet.aggregator import Aggregator
from onlearn.runtime.fleet.folder import FleetFolder
from onlearn.runtime.fleet.overview import overview
from onlearn.trainer.fleet.sums_file import SumsFile


def test_format_1_gives_its_sums_its_tail_its_edits_and_its_reports(tmp_path, caplog):
    with tarfile.open(STORED / "fleet-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    folder = FleetFolder(tmp_path / "fleet")
    [group] = Aggregator(folder).groups.values()
    aggregate = SumsFile.read(group.current.aggregate_for("newcomer"), group.space)
    assert set(aggregate.sums.classes) == {"red", "lime", "blue", "yellow"}
    assert set(aggregate.patches.shown) == {"blue", "yellow"} and aggregate.shift
    assert group.current.network < 0 and not caplog.text
    assert overview(folder)["devices"]["a"]["questions"]["default"]["scores"]["red"]["probes"]
