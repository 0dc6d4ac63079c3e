"""The daemon, as a client with only pyzmq and msgpack sees it."""

import json

import cv2
import msgpack
import numpy as np
import onnxruntime
import pytest
import zmq
from pictures import png, stream

[(RED, *_), (GREEN, *_)] = stream(["red", "green"], 1, seed=7)
RAW = {"data": RED.tobytes(), "shape": [32, 32, 3], "order": "rgb"}


@pytest.fixture
def connect():
    with zmq.Context() as context:
        context.linger, context.rcvtimeo = 0, 60_000
        sockets = []

        def open_socket(endpoint, kind=zmq.REQ):
            sockets.append(context.socket(kind))
            sockets[-1].connect(endpoint)
            return sockets[-1]

        yield open_socket
        for socket in sockets:
            socket.close()


def ask(socket, **request):
    socket.send(msgpack.packb(request))
    return msgpack.unpackb(socket.recv())


@pytest.mark.parametrize("kind", [zmq.REQ, zmq.DEALER], ids=["REQ", "DEALER"])
def test_teach_flush_and_predict(daemon, connect, kind):
    learn, predict = connect(daemon.learn, kind), connect(daemon.predict, kind)
    before = ask(learn, op="status")["accepted"]
    for number, (image, *_) in enumerate(stream(["yellow"], 12, seed=kind), 1):
        reply = ask(learn, op="learn", image=png(image), label="yellow", v=1, id=f"n{number}", extra=[1])
        assert reply == {"ok": True, "id": f"n{number}", "sample": before + number}
    flushed = ask(learn, op="flush")
    assert flushed["published"] is True
    status = ask(learn, op="status")
    assert (status["accepted"], status["backlog"], status["snapshot"]) == (
        before + 12,
        0,
        flushed["snapshot"],
    )
    assert status["classes"]["red"].keys() >= {"seen", "stored", "probes", "accuracy", "forgetting"}
    answer = ask(predict, op="predict", image=png(image), top=2)
    assert (answer["label"], answer["snapshot"], len(answer["top"])) == ("yellow", flushed["snapshot"], 2)
    assert answer["top"][0] == {"label": "yellow", "confidence": answer["confidence"]}
    assert ask(predict, op="status")["provider"] == "CPUExecutionProvider"


def test_stock_onnxruntime_gives_the_daemons_answer(daemon, connect):
    daemon.client.flush()
    large = cv2.resize(RED // 2 + GREEN // 2, (300, 200))
    answer = ask(connect(daemon.predict), op="predict", image=png(large), top=100)
    path = daemon.state / "snapshots" / f"{answer['snapshot']:06}.onnx"
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    labels = json.loads(session.get_modelmeta().custom_metadata_map["onlearn"])["labels"]
    batch = cv2.resize(large, (64, 64), interpolation=cv2.INTER_AREA)[None]
    [[probabilities]] = session.run(["probabilities"], {"image": batch})
    expected = dict(zip(labels, probabilities, strict=True))
    assert {entry["label"]: entry["confidence"] for entry in answer["top"]} == pytest.approx(
        expected, rel=1e-4
    )


def test_files_raw_pixels_and_crops_give_one_answer(daemon, connect):
    daemon.client.flush()
    predict = connect(daemon.predict)
    expected = ask(predict, op="predict", image=png(RED))
    assert ask(predict, op="predict", image=RAW) == expected
    assert (
        ask(predict, op="predict", image=RAW | {"data": RED[..., ::-1].tobytes(), "order": "bgr"}) == expected
    )
    assert ask(predict, op="predict", image=png(np.hstack([GREEN, RED])), crop=[32, 0, 32, 32]) == expected
    grey = {"data": RED[..., 0].tobytes(), "shape": [32, 32, 1], "order": "gray"}
    assert ask(predict, op="predict", image=grey) == ask(
        predict, op="predict", image=png(RED[..., [0, 0, 0]])
    )


def test_something_untaught_has_no_label_but_still_a_ranking(daemon, connect):
    answer = ask(connect(daemon.predict), op="predict", image=png(np.zeros((8, 8, 3), np.uint8)))
    assert answer["label"] is None and answer["confidence"] == answer["top"][0]["confidence"]


def test_a_request_counts_once_only_with_the_same_id_and_content(daemon, connect):
    learn = connect(daemon.learn)
    request = {"op": "learn", "image": png(RED), "label": "red", "id": "again"}
    first = ask(learn, **request)["sample"]
    assert ask(connect(daemon.learn), **dict(reversed(request.items())))["sample"] == first
    assert ask(learn, **request | {"domain": "day"})["sample"] == first + 1
    assert ask(learn, **request | {"id": "another"})["sample"] == first + 2


def test_names_are_normalised(daemon, connect):
    learn, grey = connect(daemon.learn), png(np.full((8, 8, 3), 128, np.uint8))
    for label in " cafe\u0301 ", "café", 7, "7":
        assert ask(learn, op="learn", image=grey, label=label, role="probe")["ok"]
    classes = ask(learn, op="status")["classes"]
    assert classes["café"]["seen"] == classes["7"]["seen"] == 2


GOOD = {"op": "learn", "image": png(RED), "label": "red", "id": "x"}


@pytest.mark.parametrize(
    ("changes", "code", "cause"),
    [
        ({"op": "predict"}, "bad_request", "op must be one of learn"),
        ({"op": [1]}, "bad_request", "op must be"),
        ({"v": 2}, "bad_request", "version 1"),
        ({"label": None}, "bad_request", "label must be"),
        ({"label": True}, "bad_request", "label must be"),
        ({"label": "  "}, "bad_request", "label is empty"),
        ({"label": "x" * 201}, "bad_request", "longer than 200"),
        ({"label": "a\x1b[31m"}, "bad_request", "control character"),
        ({"domain": 1.5}, "bad_request", "domain must be"),
        ({"role": "test"}, "bad_request", "role must be"),
        ({"keep": "yes"}, "bad_request", "keep must be"),
        ({"image": "cat.jpg"}, "bad_request", "image must be"),
        ({"image": b"junk"}, "bad_image", "not an image"),
        ({"image": png(RED)[:100]}, "bad_image", "damaged"),
        ({"image": RAW | {"order": None}}, "bad_request", "need an order"),
        ({"image": RAW | {"shape": [32, 31, 3]}}, "bad_image", "needs 2976 bytes"),
        ({"image": RAW | {"shape": [10**6, 10**6, 3]}}, "too_large", "pixels"),
        ({"image": bytes(34 * 2**20)}, "too_large", "32 MiB"),
        ({"crop": [30, 0, 10, 10]}, "bad_request", "leaves the 32 x 32 image"),
        ({"crop": [0, 0, 1]}, "bad_request", "crop must be"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_explained_and_not_counted(daemon, connect, changes, code, cause):
    learn = connect(daemon.learn)
    before = ask(learn, op="status")["accepted"]
    reply = ask(learn, **GOOD | changes)
    assert (reply["ok"], reply["id"], reply["error"]["code"]) == (False, "x", code)
    assert cause in reply["error"]["message"]
    assert ask(learn, op="status")["accepted"] == before


@pytest.mark.parametrize(
    "frames",
    [
        [b""],
        [b"\xc1"],
        [b'{"op": "status"}'],
        [b"\x01"],
        [b"\x91" * 2000],
        [b"\xdd\x7f\xff\xff\xff"],
        [b"\x80", b"\x80"],
    ],
)
def test_a_malformed_message_gets_a_reply_on_both_sockets(daemon, connect, frames):
    for endpoint in daemon.learn, daemon.predict:
        socket = connect(endpoint)
        socket.send_multipart(frames)
        assert msgpack.unpackb(socket.recv())["error"]["code"] == "bad_request"
        assert ask(socket, op="status")["ok"]


def test_mangled_requests_never_give_an_internal_error(daemon, connect):
    rng, predict = np.random.default_rng(0), connect(daemon.predict)
    for image in png(RED), RAW:
        message = msgpack.packb({"op": "predict", "top": 2, "crop": [0, 0, 9, 9], "id": "a", "image": image})
        for _ in range(300):
            mangled = bytearray(message)
            mangled[rng.integers(-25, 120)] = rng.integers(256)
            predict.send(mangled)
            reply = msgpack.unpackb(predict.recv())
            assert reply["ok"] or reply["error"]["code"] != "internal", reply


def test_waiting_requests_each_get_their_own_answer_and_a_bad_one_spoils_no_other(daemon, connect):
    daemon.client.flush()
    socket, images = connect(daemon.predict, zmq.DEALER), [png(RED), b"no image", png(GREEN)] * 10
    requests = [
        {"op": "predict", "image": image, "id": str(n), "top": 1 + n % 2} for n, image in enumerate(images)
    ]
    alone = {request["id"]: ask(socket, **request) for request in requests}
    for request in requests:
        socket.send(msgpack.packb(request))
    for reply in (msgpack.unpackb(socket.recv()) for _ in requests):
        expected = alone.pop(reply["id"])
        assert (reply["ok"], reply.get("label")) == (expected["ok"], expected.get("label"))
        assert reply.get("top", []) == [pytest.approx(entry, abs=1e-4) for entry in expected.get("top", [])]
