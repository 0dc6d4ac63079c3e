"""`onlearn rebuild`: start a folder's training over, and see it through to a snapshot."""

from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from onlearn.export.publisher import Publisher
from onlearn.runtime.display import progress_bars
from onlearn.runtime.settings import DaemonSettings, validated
from onlearn.trainer import LearnerSettings, OnlearnError
from onlearn.trainer.pipeline.rebuild import changed_settings, start_over
from onlearn.trainer.pipeline.stages import Stages
from onlearn.trainer.storage.database import Database
from onlearn.trainer.storage.state_folder import StateFolder


def rebuild_folder(folder: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    Database(folder, read_only=True).close()  # `StateFolder` would make a folder that is not there
    with closing(StateFolder(folder)) as state, progress_bars() as bars:
        if not state.database.value(
            "SELECT count(*) FROM samples WHERE released IS NULL AND role IS NOT 'probe'"
        ):
            raise OnlearnError(f"{folder} holds no samples to train on: teach it something")
        settings = validated(LearnerSettings, changed_settings(state.database.note("learner"), given))
        start_over(state, settings, partial(bars.track, description="reading"))
        stages = Stages(settings, state)
        keep = validated(DaemonSettings, state.database.note("daemon") or {}).keep_snapshots
        published, publisher = stages.published, Publisher(stages.published, folder, keep)

        training = bars.add_task("training", total=stages.store.last_id())
        while stages.admit() or stages.train(partial=True):
            bars.update(training, completed=stages.trained)
        bars.add_task("consolidating", total=None)
        model = refusal = None
        while stages.needs_consolidation:
            if (edition := stages.consolidate()) and (model := published.candidate(edition)):
                refusal = published.refusal_reason(model)
        model = published.model() if refusal or not model else model
        if model is None:
            raise OnlearnError(f"training gave no model ({refusal}): rebuild with other settings")
        return {
            "samples": len(stages.memory.reservoir),
            "snapshot": publisher.publish(model)["snapshot"],
            "pinned": publisher.snapshots.pinned,
            "published": not refusal,
            **({"reason": refusal} if refusal else {}),
        }
