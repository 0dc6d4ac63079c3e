"""Steady boxes from finds that flicker."""

import numpy as np

from onlearn.camera_demo.watching.steadying import Steadier
from onlearn.trainer.prediction import Detection
from onlearn.trainer.samples import Box


def at(x, label="can"):
    return Detection(label, 0.9, Box(x, 0, 100, 100))


def watch(frames, describe=lambda track: track.id, fps=5):
    steadier = Steadier()
    return [list(map(describe, steadier.add(objects, n, n / fps))) for n, objects in enumerate(frames)]


def test_a_thing_counts_at_its_second_find_and_goes_at_its_third_miss_in_a_row():
    seen = [[at(0)] if mark == "x" else [] for mark in "xx..x...xx"]
    assert watch(seen) == [[], [1], [1], [1], [1], [1], [1], [], [], [2]]


def test_when_frames_come_slowly_it_goes_after_fewer_misses():
    assert watch([[at(0)]] * 2 + [[]] * 2, fps=1) == [[], [1], [1], []]
    assert watch([[at(0)]] * 2 + [[]], fps=0.5) == [[], [1], []]


def test_a_find_that_never_comes_twice_in_a_row_never_counts():
    assert not any(watch([[at(0)], []] * 5))


def test_neighbours_keep_their_ids_in_whatever_order_they_are_found():
    frames = [[at(5 * n), at(5 * n + 50)][:: (-1) ** n] for n in range(12)]
    for first, second in watch(frames, lambda track: (track.id, track.box.x))[1:]:
        assert (first[0], second[0]) == (1, 2) and second[1] - first[1] > 40


def test_jitter_is_damped_and_a_jump_is_followed_at_once_under_the_same_id():
    jitter = np.random.default_rng(0).normal(0, 3, 60)
    *still, [moved] = watch([[at(x)] for x in [*jitter, 120]], lambda track: (track.id, track.box.x))[1:]
    assert np.abs(np.diff([x for [(_, x)] in still])).mean() < 0.5 * np.abs(np.diff(jitter)).mean()
    assert moved == (1, 120)


def test_a_thing_far_away_or_of_another_class_nearby_is_a_new_one():
    assert watch([[at(0)]] * 2 + [[at(600), at(120, "cup")]] * 3)[2:] == [[1], [1, 2, 3], [2, 3]]


def test_one_odd_label_changes_nothing_and_a_lasting_one_keeps_the_id():
    labels = ["can", "can", "cup", "can", "can", "cup", "cup"]
    shown = watch([[at(0, label)] for label in labels], lambda track: (track.id, track.label))
    assert shown[1:] == [[(1, "can")]] * 5 + [[(1, "cup")]]


def test_a_missed_thing_names_the_frame_and_the_very_box_of_its_last_find():
    [last] = watch([[at(0)], [at(6)], []], lambda track: (track.frame, track.found.box.x, track.box.x))[-1]
    assert last[:2] == (1, 6) and last[2] < 6
