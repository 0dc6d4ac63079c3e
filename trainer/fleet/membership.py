"""What a question's store remembers of its fleet. The aggregate itself is one of its tensor files."""

from typing import Any

from onlearn.trainer.fleet.messages import Checked
from onlearn.trainer.storage.store import Store


class Membership(Checked):
    fleet: str | None = None
    member: str = ""
    """Drawn anew at each joining."""
    edit_count: int = 0
    """So many of that fleet's edits have been carried out."""
    revisions: int = 0
    """So many of the memory's came from the fleet, and are no news to it."""
    classes: list[str] = []
    """Those of the aggregate in service."""
    refusal: str | None = None
    """Why a later one is not."""

    @classmethod
    def of(cls, store: Store) -> "Membership":
        return cls(**store.note("fleet") or {})

    @classmethod
    def change(cls, store: Store, **changes: Any) -> None:
        store.set_note("fleet", cls.of(store).model_dump() | changes)

    def as_status(self) -> dict[str, Any] | None:
        return self.model_dump(include={"classes", "refusal"}) if self.fleet else None
