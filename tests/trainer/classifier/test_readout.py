import numpy as np
import pytest
from scipy.stats import multivariate_normal

from onlearn.export.evaluation import Outcome, calibration_error
from onlearn.export.readout_graph import readout_graph
from onlearn.trainer.classifier import lda
from onlearn.trainer.classifier.readout import Readout
from onlearn.trainer.classifier.statistics import Member, Statistics
from onlearn.trainer.samples import Embedded

WIDTH = 24


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=-1, keepdims=True)).astype(np.float32)


def around(axis, count, rng, noise=0.1):
    return unit(np.eye(WIDTH)[axis] + rng.normal(0, noise, (count, WIDTH)))


def solve(entries, class_ids, trained_width, untrained=None, **options):
    statistics = Statistics(trained_width)
    for key, (entry, class_id) in enumerate(zip(entries, class_ids, strict=True)):
        statistics.put(key, Member(class_id, entry, None if untrained is None else untrained[key]))
    return lda.solve(statistics, **options)


def solved(counts, rng, **options):
    entries = [Embedded(row[None]) for axis, count in enumerate(counts) for row in around(axis, count, rng)]
    return solve(entries, np.repeat(np.arange(len(counts)) + 1, counts), WIDTH, **options)


def test_the_logits_are_gaussian_log_densities_under_the_documented_covariance():
    rng, trained_width = np.random.default_rng(0), 16
    class_ids = [7, 3, 9] * 10
    entries = [Embedded(around(class_id, 1 + n % 2 * 2, rng, 0.3)) for n, class_id in enumerate(class_ids)]
    untrained = unit(rng.normal(size=(30, trained_width)))
    readout = solve(entries, class_ids, trained_width, untrained, alignment=2)

    rows = [(row, class_id) for entry, class_id in zip(entries, class_ids, strict=True) for row in entry.rows]
    means = {c: np.mean([row for row, owner in rows if owner == c], axis=0) for c in (3, 7, 9)}
    within = np.mean([np.outer(row - means[c], row - means[c]) for row, c in rows], axis=0)
    moves = [view - entry.rows[0] for entry in entries for view in entry.rows[1:]]
    drifts = [
        e.rows[0, :trained_width] - u for e, u in zip(entries, untrained, strict=True) if len(e.rows) == 1
    ]
    doubt = np.pad(sum(np.outer(d, d) for d in drifts) / 30, (0, WIDTH - trained_width))
    covariance = (
        0.7 * within
        + 0.3 * within.diagonal().mean() * np.eye(WIDTH)
        + 2 * np.mean([np.outer(move, move) for move in moves], axis=0)
        + min(0.3, within.trace() / doubt.trace()) * doubt
    )
    queries = unit(rng.normal(size=(5, WIDTH)))
    densities = np.array([multivariate_normal(means[c], covariance).logpdf(queries) for c in (3, 7, 9)]).T
    logits = readout.logits(queries)
    assert readout.class_ids.tolist() == [3, 7, 9]
    assert logits - logits[:, :1] == pytest.approx(densities - densities[:, :1], abs=1e-3)
    at_means = readout.logits(np.array(list(means.values())))
    assert readout.gaps(np.arange(3)) == pytest.approx(at_means.diagonal()[:, None] - at_means, abs=1e-3)


def test_sums_that_have_followed_many_changes_equal_those_made_afresh():
    rng, followed, afresh = np.random.default_rng(0), Statistics(16), Statistics(16)
    for step in range(3000):
        key, class_id = rng.integers(60), 1 + rng.integers(4) + step // 1000  # the first classes die out
        rows, other = around(class_id, rng.integers(1, 4), rng), unit(rng.normal(size=WIDTH))
        followed.put(key, Member(class_id, Embedded(rows, other if key % 5 else None), other[:16]))
        followed.remove(rng.integers(120))
        if step % 7 == 0:
            followed.settle()
    for key, member in followed.members.items():
        afresh.put(key, member)
    one, other = (lda.solve(statistics, alignment=1, reject=0.75) for statistics in (followed, afresh))
    assert one.class_ids.tolist() == [3, 4, 5, 6]
    for name, value in vars(one).items():
        assert value == pytest.approx(getattr(other, name), abs=1e-4), name


def test_the_limit_is_a_share_of_the_fifth_percentile_of_progress_with_each_sample_left_out():
    rng = np.random.default_rng(0)
    classes, origin = [around(0, 30, rng), around(1, 50, rng)], around(2, 1, rng)[0]
    entries = [Embedded(row[None], origin) for rows in classes for row in rows]
    readout = solve(entries, [1] * 30 + [2] * 50, WIDTH, reject=0.5)
    reaches = [
        np.array([(row - origin) @ (np.delete(rows, n, 0).mean(0) - origin) for n, row in enumerate(rows)])
        for rows in classes
    ]
    least = np.quantile(np.concatenate([reach / reach.mean() for reach in reaches]), 0.05)
    expected = [
        0.5 * least * r.mean() + (c.mean(0) - origin) @ origin for r, c in zip(reaches, classes, strict=True)
    ]
    assert readout.limits[:, 1] == pytest.approx(expected, abs=1e-5)


def test_confidence_falls_from_a_classs_mean_to_a_half_between_two():
    readout = solved([50, 50], np.random.default_rng(0))
    path = np.linspace(readout.means[0], readout.means.mean(0), 5)
    confidence = readout.probabilities(path)[:, 0]
    # At the mean the lead is the whole gap; halfway to the boundary it is half of it.
    assert confidence[[0, 2, 4]] == pytest.approx(
        1 / (1 + np.exp([-8.5, -8.5 * 0.5 / 0.5**0.5, 0])), abs=1e-3
    )
    assert (np.diff(confidence) < 0).all()


def test_calibration_never_changes_the_winner():
    rng = np.random.default_rng(0)
    readout, queries = solved([5, 50, 1, 20], rng), unit(rng.normal(size=(500, WIDTH)))
    assert np.array_equal(readout.probabilities(queries).argmax(1), readout.logits(queries).argmax(1))


def test_a_plain_readout_is_a_softmax_that_knows_everything():
    readout = Readout.plain(np.array([1, 2]), np.float32([[1, 0], [0, 1]]), np.float32([0, 1]))
    assert readout.probabilities(np.float32([[3, 0]]))[0] == pytest.approx(
        np.exp([3, 1]) / np.exp([3, 1]).sum()
    )
    assert readout.margins(np.float32([[-9, -9]])) >= 0


@pytest.mark.parametrize("counts", [[30], [1], [1, 1, 1], [20, 5000], [1, 200]])
def test_any_class_sizes_accept_their_own_and_reject_the_unrelated(counts):
    rng = np.random.default_rng(0)
    readout = solved(counts, rng, reject=0.75)
    for axis in range(len(counts)):
        own = around(axis, 100, rng)
        assert (readout.probabilities(own).argmax(1) == axis).mean() > 0.95
        assert (readout.margins(own) >= 0).mean() > 0.95
    assert (readout.margins(around(10, 100, rng)) >= 0).mean() < 0.1


def test_reject_runs_from_off_to_the_memorys_own_fifth_percentile():
    rng = np.random.default_rng(0)
    assert (solved([500, 500], rng, reject=0).margins(-around(0, 100, rng)) >= 0).all()
    assert (solved([5000, 5000], rng, reject=1).margins(around(0, 2000, rng)) >= 0).mean() == pytest.approx(
        0.95, abs=0.015
    )


def test_an_empty_scene_that_resembles_its_class_is_unknown_only_with_erased_scenes():
    rng = np.random.default_rng(0)
    scenes = around(0, 40, rng, 0.03)
    with_object = unit(scenes + 0.6 * around(1, 40, rng, 0.03))
    for empties, is_known in ([None] * 40, True), (scenes, False):
        entries = [Embedded(row[None], empty) for row, empty in zip(with_object, empties, strict=True)]
        readout = solve(entries, [1] * 40, WIDTH, reject=0.75)
        assert ((readout.margins(around(0, 20, rng, 0.03)) >= 0) == is_known).all()
        assert (readout.margins(with_object) >= 0).all()


def test_a_snapshot_grows_in_step_with_its_classes():
    rng = np.random.default_rng(0)
    small, large = (
        readout_graph(
            solve([Embedded(row[None]) for row in around(0, count, rng)], range(count), WIDTH)
        ).ByteSize()
        for count in (100, 1000)
    )
    assert large < 10 * small


def test_the_calibration_error_weighs_each_bins_gap_by_its_size():
    outcomes = [Outcome(right, True, 0.9) for right in (True, True, False)] + [Outcome(True, True, 0.3)]
    assert calibration_error(outcomes) == pytest.approx(0.75 * (0.9 - 2 / 3) + 0.25 * 0.7)
