"""How far the stages have come, as values that another thread may hold."""

from typing import Any, NamedTuple

from onlearn.trainer.storage.store import Store


class Progress(NamedTuple):
    """The first four are sample ids: each stage has dealt with every sample up to its own."""

    accepted: int
    admitted: int
    trained: int
    consolidated: int
    can_admit: bool
    has_full_batch: bool
    is_consolidating: bool
    needs_consolidation: bool
    last_urgent: int
    """The memory's revision when the newest class last got one of its first samples."""
    is_mid_class: bool
    """Whether more of those are waiting."""


def status(store: Store, trained: int, discarded_steps: int) -> dict[str, Any]:
    """What `Learner.status` and the daemon's `status` share."""
    with store.transaction():
        accepted, counts, quarantined = store.last_id(), store.class_counts(), store.quarantined_count()
        scores = (store.note("scores") or {}).get("classes", {})
    classes = {
        label: count._asdict() | {key: scores.get(label, {}).get(key) for key in ("accuracy", "forgetting")}
        for label, count in counts.items()
    }
    return {
        "accepted": accepted,
        "backlog": max(accepted - trained, 0),
        "quarantined": quarantined,
        "discarded_steps": discarded_steps,
        "classes": classes,
    }
