"""The Python client."""

import os
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import msgpack
import numpy as np

from onlearn.runtime import endpoints
from onlearn.runtime.channel import Channel, DaemonError
from onlearn.trainer import Prediction
from onlearn.trainer.samples import Role

Image = bytes | str | os.PathLike[str] | np.ndarray
Order = Literal["rgb", "bgr"]
Name = str | int


class Client:
    """Speaks to one daemon, from one thread.

    A request with no answer after `timeout` seconds is sent again, `retries` times. It still counts once.
    An image is a file's bytes, a path, or a uint8 array in the given channel `order`.
    """

    def __init__(
        self,
        learn: str = endpoints.LEARN,
        predict: str = endpoints.PREDICT,
        *,
        timeout: float = 10.0,
        retries: int = 2,
    ) -> None:
        self._learner = Channel(learn, timeout, retries)
        self._server = Channel(predict, timeout, retries)

    def learn(
        self,
        image: Image,
        label: Name,
        domain: Name | None = None,
        *,
        role: Role | None = None,
        keep: bool = False,
        crop: Sequence[int] | None = None,
        order: Order = "rgb",
        wait: bool = True,
    ) -> int:
        """Return the sample's id once it is on disk. With `wait` off, a full backlog raises `busy`."""
        request = _learn_request(image, label, domain, order) | {"role": role, "keep": keep, "crop": crop}
        return self._learner.ask(request, wait)["sample"]

    def learn_many(
        self,
        samples: Iterable[tuple[Image, Name] | tuple[Image, Name, Name | None]],
        *,
        order: Order = "rgb",
        window: int = 32,
    ) -> Iterator[int | DaemonError]:
        """Send `(image, label[, domain])` tuples, `window` at a time, as the result is iterated.

        Yields each sample's id in order or, so that the stream goes on, the error that refused it.
        """

        def requests() -> Iterator[dict[str, Any] | DaemonError]:
            for image, label, *domain in samples:
                try:
                    yield _learn_request(image, label, (*domain, None)[0], order)
                except DaemonError as error:
                    yield error

        for reply in self._learner.pipeline(requests(), window, wait=True):
            yield reply if isinstance(reply, DaemonError) else reply["sample"]

    def flush(self, timeout: float | None = None) -> dict[str, Any]:
        """Wait until all that was sent is learned and served, for as long as the daemon answers."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        request = {"op": "flush", "id": uuid.uuid4().hex}
        while (left := deadline - time.monotonic()) > 0:
            self._learner.send(msgpack.packb(request))  # again each time, in case the learner has restarted
            if reply := self._learner.await_reply(request["id"], min(left, self._learner.timeout)):
                return reply
            if time.monotonic() < deadline:
                self.status()
        raise DaemonError("timeout", f"the flush did not end in {timeout} s: wait longer")

    def status(self) -> dict[str, Any]:
        """The learner's status."""
        return self._learner.ask({"op": "status"})

    def predict(
        self, image: Image, top: int = 5, *, crop: Sequence[int] | None = None, order: Order = "rgb"
    ) -> Prediction:
        reply = self._server.ask({"op": "predict", "image": _image(image, order), "top": top, "crop": crop})
        ranked = [(entry["label"], entry["confidence"]) for entry in reply["top"]]
        return Prediction(reply["label"], reply["confidence"], ranked, reply["snapshot"])

    def server_status(self) -> dict[str, Any]:
        """The prediction server's status."""
        return self._server.ask({"op": "status"})

    def close(self) -> None:
        self._learner.close()
        self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _learn_request(image: Image, label: Name, domain: Name | None, order: Order) -> dict[str, Any]:
    return {"op": "learn", "image": _image(image, order), "label": label, "domain": domain}


def _image(image: Image, order: Order) -> bytes | dict[str, Any]:
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, str | os.PathLike):
        try:
            return Path(image).read_bytes()
        except OSError as error:
            raise DaemonError("bad_image", f"cannot read {image} ({error.strerror})") from error
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8:
        raise DaemonError("bad_image", "an image must be a path, a file's bytes or a numpy array of uint8")
    is_grey = image.shape[2:] in ((), (1,))
    return {"data": image.tobytes(), "shape": image.shape, "order": "gray" if is_grey else order}
