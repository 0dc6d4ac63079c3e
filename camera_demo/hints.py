"""What a class needs next, from its row in the daemon's status."""

from typing import Any

ENOUGH_SAMPLES = 15
WORRYING_ACCURACY = 0.8  # for the top of its interval
LEAST_PROBES = 3
LATER = "Teach it at other times and in other light."


def hint(row: dict[str, Any], wants_masks: bool, is_caught_up: bool, is_fixed: bool = False) -> str | None:
    """Confounding stands beside the other advice, since still photographs never get past "no masks"."""
    advice = _advice(row, wants_masks, is_caught_up, is_fixed)
    sentences = advice, row["confounding"] and f"{row['confounding']}."
    return " ".join(filter(None, sentences)) or None


def _advice(row: dict[str, Any], wants_masks: bool, is_caught_up: bool, is_fixed: bool) -> str | None:
    """Counts say little until the backlog is worked off. A fixed view varies only with time."""
    if row["seen"] < ENOUGH_SAMPLES or (is_caught_up and row["stored"] < ENOUGH_SAMPLES // 2):
        return f"Few examples. {LATER if is_fixed else 'Teach it for a few seconds more.'}"
    rival = row["taken_for"] or "another class"
    if row["is_forgotten"]:
        return f"It is being forgotten, and taken for {rival}. Teach it again."
    _, at_most = row["accuracy_interval"] or (0, 1)
    if row["probes"] >= LEAST_PROBES and at_most < WORRYING_ACCURACY:
        return f"Often taken for {rival}. Teach the views that tell them apart."
    if not is_caught_up:
        return None
    if not row["probes"] and is_fixed:
        return f"It has no accuracy yet. {LATER}"
    if not row["probes"]:
        return "Its examples are much alike. Show it from other sides, nearer and farther."
    if wants_masks and not (row["masks"] or row.get("boxes")):
        return "It has not been told from its background. Move it about in front of a steady one."
    return None
