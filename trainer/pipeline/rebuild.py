"""Forgetting all that was trained, and keeping the memory, so that training starts over from it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from onlearn.trainer.network import architectures, pretrained
from onlearn.trainer.network.backbone import Backbone, seeding_torch
from onlearn.trainer.network.device import choose_device, upload
from onlearn.trainer.network.weights import packed, unpacked
from onlearn.trainer.samples import Sample
from onlearn.trainer.settings import MLP_DEFAULTS, PRESETS, LearnerSettings
from onlearn.trainer.storage.store import Store

SIGNED_AT_ONCE = 16

Track = Callable[[Sequence[list[Sample]]], Iterable[list[Sample]]]


def changed_settings(remembered: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """What came with the old preset or backbone does not carry over to a new one."""
    stale: set[str] = set()
    if given.get("preset", remembered["preset"]) != remembered["preset"]:
        stale |= {*PRESETS[remembered["preset"]], *PRESETS.get(given["preset"], ())}
    if given.get("backbone", remembered["backbone"]) != remembered["backbone"]:
        stale |= MLP_DEFAULTS.keys()
    return {name: value for name, value in remembered.items() if name not in stale} | dict(given)


def start_over(store: Store, settings: LearnerSettings, track: Track = iter) -> None:
    """One commit does it. Before that nothing has changed, and after it all the memory is backlog."""
    files = store.weights
    old = LearnerSettings(**store.note("learner"))
    has_same_source = (old.backbone, old.weights) == (settings.backbone, settings.weights)
    saved = files.load("backbone") if has_same_source else None
    with seeding_torch(settings.seed):
        model = architectures.create_model(settings.backbone, settings.image_size, not settings.is_pretrained)
    is_same = saved is not None and old.image_size == settings.image_size
    if saved and (is_same or settings.is_pretrained):
        pretrained.fit(model, unpacked(saved.data))
    elif settings.is_pretrained:
        pretrained.load_into(model, settings.backbone, settings.weights)
    tensors = model.state_dict()
    backbone = Backbone(model, settings, choose_device(settings.device))

    held = [] if is_same else [sample for sample in store.admitted() if sample.released is None]
    signatures: dict[int, np.ndarray] = {}
    batches = [held[start : start + SIGNED_AT_ONCE] for start in range(0, len(held), SIGNED_AT_ONCE)]
    for batch in track(batches):
        images = store.images(batch, settings.image_size)
        made = backbone.signatures(images, backbone.features(upload(images, backbone.device)))
        signatures |= zip((sample.id for sample in batch), made, strict=True)

    sha256 = None if is_same else files.write("backbone", packed(tensors))
    with store.transaction():
        store.forget_training(keep_masks=settings.has_object_views)
        store.derived.save_signatures(signatures)
        if sha256:
            files.commit("backbone", sha256, trained=0)
        store.set_note("learner", settings.model_dump())
    files.sweep()
