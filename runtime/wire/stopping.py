"""What a daemon that is stopping says to a request."""

from contextlib import suppress

import msgpack

from onlearn.runtime.wire.protocol import Request, RequestError
from onlearn.runtime.wire.requests import Status

CODE, MESSAGE = "busy", "the daemon is stopping: send this again once it is back"
SENT_AGAIN_WHEN_BUSY = ("learn", "predict", "find", "status")


def refuse(request: Request) -> None:
    """`Client` sends a flush or a correction again only if it sees no reply with its id, so that id moves."""
    if not request.fields:
        with suppress(Exception):  # only its id and `op` are wanted
            request.parse(Status)
    is_bare_dealer = len(request.route) == 1
    if is_bare_dealer and request.id and request.fields.get("op") not in SENT_AGAIN_WHEN_BUSY:
        error = {"code": CODE, "message": MESSAGE, "id": request.id}
        request.send([*request.route, msgpack.packb({"ok": False, "error": error})])
    else:
        request.fail(RequestError(CODE, MESSAGE))
