"""Teaching from a recording, and asking about one."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from pictures import TINY_FLAGS, desks, stream
from video_files import write_video

from onlearn.runtime.client.local_daemon import LocalDaemon
from onlearn.runtime.wire import images

LEFT, RIGHT = "0,0,32,32", "32,0,32,32"


@pytest.fixture(scope="module")
def taught(tmp_path_factory, onlearn):
    """From 8 s of video, whose left half is red and then blue, and whose right half is green."""
    folder = tmp_path_factory.mktemp("videos")
    halves = zip(stream(["red", "blue"], 20), stream(["green"], 40, seed=1), strict=True)
    video = write_video(folder / "gate.mp4", [np.hstack([left[0], right[0]]) for left, right in halves], 5)
    (folder / "ranges.csv").write_text(
        f'video,label,from,to,crop\ngate.mp4,blue,0:04,,"{LEFT}"\ngate.mp4,green,2,6,"{RIGHT}"\n'
    )
    with LocalDaemon(folder / "state", folder / "log", *TINY_FLAGS) as daemon:
        sockets = "--learn", daemon.learn, "--predict", daemon.predict, "--json"
        replies = [
            json.loads(onlearn("replay", *words, *sockets).stdout)
            for words in (
                [video, "--label=red", "--from=0", "--to=4", "--crop", LEFT],
                [folder / "ranges.csv"],
            )
        ]
        yield SimpleNamespace(video=video, daemon=daemon, sockets=sockets, replies=replies)


def test_ranges_are_taught_with_nothing_from_outside_their_crops(taught):
    assert [(reply["sent"], reply["skipped"]) for reply in taught.replies] == [(20, []), (40, [])]
    samples = list(taught.daemon.client.samples(images=True))
    assert {sample["label"] for sample in samples} == {"red", "green", "blue"}
    assert {images.decode(sample["image"]).shape for sample in samples} == {(32, 32, 3)}


def test_predict_answers_for_each_second_and_goes_on_after_a_file_that_is_no_video(taught, onlearn, tmp_path):
    (tmp_path / "junk.mp4").write_bytes(b"junk")
    words = tmp_path / "junk.mp4", taught.video, "--crop", LEFT, "--from=2", "--to=6"
    junk, *answers = json.loads(onlearn("predict", *words, *taught.sockets, status=1).stdout)
    assert "cannot be read as a video" in junk["error"]
    assert [(answer["time"], answer["top"][0]["label"]) for answer in answers] == [
        *((2, "red"), (3, "red"), (4, "blue"), (5, "blue"))
    ]


def test_a_snapshot_answers_about_a_crop_of_a_video(taught, onlearn):
    words = "--snapshot", taught.video.parent / "state", "--crop", RIGHT, "--fps=0.2"
    lines = onlearn("predict", taught.video, *words).stdout.splitlines()
    assert len(lines) == 2 and lines[1].startswith(f"{taught.video} at 00:00:05.000: green")


def test_find_gives_and_draws_each_frames_boxes(taught, onlearn, tmp_path):
    for image, boxes in desks(["yellow"], 8):
        taught.daemon.client.learn(image, boxes=boxes, complete=True)
    taught.daemon.client.flush()
    frames, truths = zip(*desks(["yellow"], 2, seed=3), strict=True)
    video = write_video(tmp_path / "desk.mkv", frames, 1)
    answers = json.loads(onlearn("find", video, "--draw", tmp_path, *taught.sockets).stdout)
    for second, (answer, [truth]) in enumerate(zip(answers, truths, strict=True)):
        assert (answer["time"], answer["drawing"]) == (second, str(tmp_path / f"desk-0000{second}.000.jpg"))
        found = next(one for one in answer["objects"] if one["label"] == "yellow")
        assert found["box"] == pytest.approx(truth["box"], abs=20)
    assert len(list(tmp_path.glob("*.jpg"))) == 2


def test_a_dry_run_counts_a_videos_frames(taught, onlearn):
    plan = json.loads(onlearn("replay", taught.video, "--unknown", "--to=1", "--dry-run", "--json").stdout)
    assert plan["unknowns"] == 5 and "(64 x 32), from 00:00:00.000 to 00:00:01.000" in plan["reading"]
