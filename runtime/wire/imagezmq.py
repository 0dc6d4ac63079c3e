"""What a stock imagezmq sender sends: a frame of JSON, and then BGR pixels or a JPEG."""

import json
from typing import Any

MAX_HEADER_BYTES = 4096
PASSED_ON = ("label", "domain", "role", "keep", "crop", "top", "question")


def is_one(frames: list[bytes]) -> bool:
    return len(frames) == 2 and frames[0].startswith(b"{")


def fields(frames: list[bytes]) -> dict[str, Any]:
    """The same request in onlearn's own terms. `msg` is a label, `[label, domain]`, or a map or its JSON."""
    text, data = frames
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(f"imagezmq's header is over {MAX_HEADER_BYTES} bytes")
    try:
        header = json.loads(text)
        message = header.get("msg")
        if isinstance(message, str) and message.startswith("{"):
            message = json.loads(message)
    except (ValueError, RecursionError) as error:
        raise ValueError("imagezmq's header, or a msg that starts with a brace, is not JSON") from error
    if not isinstance(message, dict):
        message = dict(zip(PASSED_ON[:2], message if isinstance(message, list) else [message], strict=False))
    image: Any = data
    if "shape" in header:
        if header.get("dtype") != "uint8":
            raise ValueError("imagezmq's pixels must be uint8")
        is_colour = isinstance(shape := header["shape"], list) and shape[2:] not in ([], [1])
        image = {"data": data, "shape": shape, "order": "bgr" if is_colour else "gray"}
    return {key: message.get(key) for key in PASSED_ON} | {"image": image}


def reply(fields: dict[str, Any]) -> bytes:
    """`OK` for a stored sample, as a hub would answer. Anything else as JSON."""
    return b"OK" if "sample" in fields else json.dumps(fields).encode()
