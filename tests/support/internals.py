"""The one way from a test into a `Learner`."""


def stages_of(learner):
    return learner._stages


def state_of(learner):
    return learner._state
