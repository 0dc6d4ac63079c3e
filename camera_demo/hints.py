"""What a class needs next, from its row in the daemon's status."""

from typing import Any

ENOUGH_SAMPLES = 15
WORRYING_FORGETTING = 0.2
WORRYING_ACCURACY = 0.7
LEAST_PROBES = 3


def hint(row: dict[str, Any], wants_masks: bool, is_caught_up: bool) -> str | None:
    """Counts say little until the backlog is worked off."""
    if row["seen"] < ENOUGH_SAMPLES or (is_caught_up and row["stored"] < ENOUGH_SAMPLES // 2):
        return "Few examples. Teach it for a few seconds more."
    if row["probes"] >= LEAST_PROBES and row["accuracy"] is not None:
        if row["forgetting"] >= WORRYING_FORGETTING:
            return "It is being forgotten. Teach it again."
        if row["accuracy"] < WORRYING_ACCURACY:
            return "Often taken for another class. Teach the views that tell them apart."
    if not is_caught_up:
        return None
    if not row["probes"]:
        return "Its examples are much alike. Show it from other sides, nearer and farther."
    if wants_masks and not row["masks"]:
        return "It has not been told from its background. Move it about in front of a steady one."
    return None
