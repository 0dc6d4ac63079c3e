"""`onlearn rebuild`: start a folder's training over, and see it through to a snapshot."""

from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from onlearn.export.publisher import Publisher
from onlearn.runtime.display import progress_bars
from onlearn.runtime.settings import DaemonSettings
from onlearn.trainer import LearnerSettings, OnlearnError
from onlearn.trainer.pipeline.driver import Driver
from onlearn.trainer.pipeline.rebuild import changed_settings, start_over
from onlearn.trainer.pipeline.stages import Stages
from onlearn.trainer.settings import validated
from onlearn.trainer.storage.state_folder import StateFolder
from onlearn.trainer.storage.store import Store


def rebuild_folder(folder: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    with Store.reading(folder) as store:  # a refusal must not make the folder, or upgrade it
        if not store.trainable_count():
            raise OnlearnError(f"{folder} holds no samples to train on: teach it something")
        settings = validated(LearnerSettings, changed_settings(store.note("learner"), given))
    with closing(StateFolder(folder)) as state, progress_bars() as bars:
        store = state.store
        start_over(store, settings, partial(bars.track, description="reading"))
        stages = Stages.open(settings, store)
        keep = validated(DaemonSettings, store.note("daemon") or {}).keep_snapshots
        publisher = Publisher(settings, stages.backbone, store, keep)
        driver, training = Driver(stages, publisher), bars.add_task("training", total=store.last_id())
        refusal = driver.finish(lambda sample_id: bars.update(training, completed=sample_id))
        if publisher.latest is None or driver.is_behind or not driver.stamp().has_model:
            raise OnlearnError(f"training gave no model ({refusal}): rebuild with other settings")
        return {
            "samples": sum(counts.stored for counts in store.class_counts().values()),
            "snapshot": publisher.latest["snapshot"],
            "pinned": store.note("pinned"),
            "published": not refusal,
            **({"reason": refusal} if refusal else {}),
        }
