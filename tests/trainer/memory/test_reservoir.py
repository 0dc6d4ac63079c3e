from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from onlearn.trainer.memory.reservoir import Reservoir
from onlearn.trainer.samples import Sample


def fill(reservoir, groups, seed=0, keep=()):
    rng = np.random.default_rng(seed)
    for number, (class_id, domain_id) in enumerate(groups, 1):
        reservoir.offer(Sample(number, class_id, domain_id, keep=number in keep), rng)
    return list(reservoir)


def survivals(make, groups, trials=1500):
    return Counter(sample.id for seed in range(trials) for sample in fill(make(), groups, seed))


def test_the_plain_reservoir_is_uniform_over_the_stream():
    counts = survivals(lambda: Reservoir(10, balanced=False), [(1, 0)] * 35 + [(2, 0)] * 5)
    assert chisquare([counts[number] for number in range(1, 41)]).pvalue > 0.01


def test_the_balanced_reservoir_is_uniform_within_each_class():
    counts = survivals(lambda: Reservoir(10, balanced=True), [(1, 0)] * 25 + [(2, 0)] * 25)
    assert chisquare([counts[number] for number in range(1, 51)]).pvalue > 0.01


def test_the_recent_slots_hold_the_latest_and_the_rest_stay_uniform():
    counts = survivals(lambda: Reservoir(10, balanced=True, recent_share=0.2), [(1, 0)] * 40)
    assert counts[39] == counts[40] == 1500
    assert chisquare([counts[number] for number in range(1, 39)]).pvalue > 0.01


def test_a_small_class_keeps_all_its_frames_before_and_after_a_flood():
    stored = fill(Reservoir(100, True, 0.2), [(1, 0)] * 20 + [(2, 0)] * 3000 + [(3, 0)] * 20 + [(2, 0)] * 500)
    assert Counter(sample.class_id for sample in stored) == {1: 20, 2: 60, 3: 20}


def test_domains_share_their_classs_slots():
    stored = fill(Reservoir(30, True), [(1, 1)] * 500 + [(1, 2)] * 4 + [(1, 3)] * 300)
    assert Counter(sample.domain_id for sample in stored) == {1: 13, 2: 4, 3: 13}


@pytest.mark.parametrize("balanced", [True, False])
def test_a_kept_sample_always_gets_a_slot_and_stays(balanced):
    stored = fill(Reservoir(10, balanced, 0.2), [(1, 0)] * 2000, keep={3, 1000})
    assert {3, 1000} <= {sample.id for sample in stored}


@pytest.mark.parametrize("seed", range(40))
def test_any_stream_fills_the_memory_exactly_and_a_kept_sample_is_never_turned_away(seed):
    rng = np.random.default_rng(seed)
    reservoir = Reservoir(int(rng.integers(1, 12)), bool(seed % 2), rng.uniform(0, 0.9))
    for number in range(1, 120):
        sample = Sample(number, int(rng.integers(1, 8)), int(rng.integers(3)), keep=rng.random() < 0.3)
        evicted = reservoir.offer(sample, rng)
        assert len(reservoir) == len(list(reservoir)) == min(number, reservoir.capacity)
        assert not (sample.keep and sample in evicted)
