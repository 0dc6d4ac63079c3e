import json
import os
import subprocess
import sys

from pictures import COLOURS, TINY, stream, write_folder


def test_the_fleet_knows_what_no_device_does_alone(tmp_path):
    write_folder(tmp_path / "train", stream(COLOURS, 20))
    write_folder(tmp_path / "test", stream(COLOURS, 10, seed=1))
    tiny = {f"ONLEARN_{name.upper()}": str(value) for name, value in TINY.items()}
    command = [
        sys.executable,
        "-m",
        "onlearn.benchmarks.fleet",
        tmp_path,
        "--devices=2",
        "--limit=15",
        "--json",
    ]
    result = json.loads(
        subprocess.run(command, env=os.environ | tiny, capture_output=True, check=True).stdout
    )
    assert (result["taught"], result["tested"]) == (60, 40)
    assert result["alone"] <= 0.5 and min(result["fleet"], result["pooled"]) > 0.85
