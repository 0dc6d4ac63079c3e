"""The meta device holds no numbers, so a step that waits for one, or mixes devices, fails on it."""

import copy

import numpy as np
import pytest
import torch
from pictures import filmed, tiny

from onlearn.export.snapshot import Snapshot
from onlearn.runtime.launch import LocalDaemon
from onlearn.trainer import Learner, architectures
from onlearn.trainer.backbone import Backbone
from onlearn.trainer.cache import FeatureCache
from onlearn.trainer.cached_feed import CachedFeed
from onlearn.trainer.fresh_feed import FreshFeed
from onlearn.trainer.training import Training
from onlearn.trainer.views.object_views import ObjectViews

SET_UPS = {
    "default": {"image_size": 160},
    "cier-w": {"method": "ifo+cier-w"},
    "aer": {"method": "aer"},
    "ifo-paper": {"preset": "ifo-paper", "backbone": "test_resnet", "image_size": 32},
    "ifo-paper on a transformer": {"preset": "ifo-paper"},
    "ifo-paper on the mlp": {"preset": "ifo-paper", "backbone": "mlp"},
    "cier-paper": {"preset": "cier-paper", "backbone": "test_resnet", "image_size": 32},
}
SAMPLES = [
    (image, label, number % 2)
    for scene, label in enumerate(["red", "green"])
    for number, (image, _) in enumerate(filmed(label, scene, 15))
]

needs_cuda = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]
DEVICES = ["meta", pytest.param("cuda", marks=needs_cuda)]


@pytest.mark.parametrize("name", SET_UPS)
@pytest.mark.parametrize("device", DEVICES)
def test_a_step_stays_on_its_device_and_never_waits_for_it(device, name):
    settings = tiny(**SET_UPS[name], stream_batch=100)
    with Learner(settings) as learner:
        for sample in SAMPLES:
            learner.learn(*sample)
        stages = learner._stages
        stages.admit()
        model = architectures.create_model(settings.backbone, settings.image_size, from_scratch=True)
        backbone = Backbone(model, settings, torch.device(device))
        training = Training(copy.deepcopy(backbone.untrained.tail), backbone.width, settings)
        feed = CachedFeed(FeatureCache(stages.store, backbone, ObjectViews(stages.memory, backbone)))
        if settings.views == "paper":
            feed = FreshFeed(stages.store, backbone, training)
        stored, rng = list(stages.memory.reservoir), np.random.default_rng(0)
        try:
            if device == "cuda":
                torch.cuda.set_sync_debug_mode("error")
            losses = [training.step(feed.batch(stored[n : n + 5], stored[:n], rng)) for n in (0, 2, 10, 20)]
        finally:
            if device == "cuda":
                torch.cuda.set_sync_debug_mode("default")
        assert name != "default" or any(entry.views for entry in feed.cache.get(stored))
    assert {loss.device.type for loss in losses} == {device}
    assert {t.device.type for name, t in training.tensors().items() if name.endswith("value")} == {device}


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_a_folder_taught_on_any_device_opens_on_the_cpu(device, precision, tmp_path):
    with Learner(tiny(device=device, precision=precision), tmp_path) as learner:
        for sample in SAMPLES:
            learner.learn(*sample)
        assert learner.flush() is None
    with Learner(tiny(), tmp_path) as learner:
        assert [learner.predict(image).top[0][0] for image, *_ in SAMPLES[::15]] == ["red", "green"]


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=needs_cuda)])
def test_the_daemon_learns_and_serves_on_a_gpu(device, tmp_path):
    flags = ["--backbone=test_vit", "--weights=random", "--image-size=64", f"--device={device}"]
    with LocalDaemon(tmp_path / "state", tmp_path / "log", *flags) as daemon:
        list(daemon.client.learn_many(SAMPLES))
        number = daemon.client.flush()["snapshot"]
        assert daemon.client.status()["device"].startswith("cuda")
        assert daemon.client.server_status()["provider"] == "CUDAExecutionProvider"
        on_gpu = daemon.client.predict(SAMPLES[0][0])
    on_cpu = Snapshot(daemon.state / "snapshots" / f"{number:06}.onnx").predict(SAMPLES[0][0], 5)
    assert (on_gpu.label, on_gpu.confidence) == (on_cpu.label, pytest.approx(on_cpu.confidence, abs=0.02))
