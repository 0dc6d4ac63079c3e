"""CIER's critics leave the step where a solved readout does their work, and come back by name."""

import pytest
from internals import training_of
from pictures import stream, tiny

from onlearn.trainer import Learner, LearnerSettings
from onlearn.trainer.settings import changed_settings


@pytest.mark.parametrize(
    ("given", "has_critics"),
    [
        ({}, False),
        ({"preset": "scene"}, False),
        ({"cier_alpha": 0.95}, True),
        ({"method": "ifo+cier-w"}, True),
        ({"method": "aer"}, True),
        ({"readout": "trained"}, True),
        ({"preset": "cier-paper"}, True),
        ({"preset": "cier-paper", "readout": "solved"}, True),
        ({"preset": "cier-paper", "cier_alpha": 1}, False),
    ],
)
def test_who_has_critics_at_a_first_start_and_after_a_rebuild(given, has_critics):
    rebuilt = LearnerSettings(**changed_settings(LearnerSettings().model_dump(), given))
    assert LearnerSettings(**given).has_critics == rebuilt.has_critics == has_critics


def test_a_rebuild_keeps_a_share_that_was_chosen():
    assert (
        changed_settings(LearnerSettings(cier_alpha=0.8).model_dump(), {"method": "cier"})["cier_alpha"]
        == 0.8
    )


def test_a_folder_takes_critics_on_and_off_and_keeps_its_training(tmp_path, caplog):
    steps = 0
    for seed, alpha in enumerate([1, 0.95, 1]):
        with Learner(tiny(cier_alpha=alpha), tmp_path) as learner:
            training = training_of(learner)
            assert training.steps == steps
            for sample in stream(["red", "blue"], 10, seed, domains=["day", "night"]):
                learner.learn(*sample)
            learner.flush()
            assert bool(training.critics and training.critics.domains_met) == (alpha < 1)
            assert training.steps > steps
            steps = training.steps
    assert "checkpoint" not in caplog.text
