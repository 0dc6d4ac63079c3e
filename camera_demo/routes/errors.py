"""What the page is told when a request fails, in words for its user. Each completes "That did not work: "."""

import logging
import re

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from onlearn.runtime import DaemonError, OnlearnError

log = logging.getLogger(__name__)

# After 429 and 503 the page sends the request again.
HTTP_STATUS = {"busy": 429, "timeout": 503, "too_large": 413, "disk_full": 507, "internal": 502}
FIELDS = {"to": "the name", "label": "the name", "question": "the question's name", "domain": "the place"}


def explained(error: DaemonError) -> tuple[int, str]:
    status, message = HTTP_STATUS.get(error.code, 400), str(error)
    if error.code == "timeout":
        return status, "the daemon does not answer"
    if error.code == "busy":
        return status, "--sample-budget-gb is spent" if "budget" in message else "the learner is busy"
    if error.code == "internal" and "is locked" in message:
        return 503, "another program is using the daemon's database"
    if error.code == "internal" and re.match(r"\w+: ", message):  # an exception's name, and no sentence
        log.warning("the daemon failed a request of the page: %s", message)
        return status, "the daemon had a fault, which the log describes"
    if message.startswith("the bytes are not an image"):
        return status, "it is not an image of a kind that can be read"
    message = message.partition(": `onlearn ")[0]  # a cure for the command line
    field, _, rest = message.partition(" ")
    return status, f"{FIELDS[field]} {rest}" if field in FIELDS else message


def explain_errors(app: FastAPI) -> None:
    @app.exception_handler(OnlearnError)
    def pass_on(_: Request, error: OnlearnError) -> Response:
        status, message = explained(error) if isinstance(error, DaemonError) else (400, str(error))
        return JSONResponse({"error": message}, status)

    @app.exception_handler(RequestValidationError)
    def explain(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        detail = f"{first['loc'][-1]!a}: {first['msg']}"
        return JSONResponse({"error": "the camera app cannot read the request", "detail": detail}, 400)

    @app.exception_handler(ClientDisconnect)
    def let_go(_: Request, error: ClientDisconnect) -> Response:
        return JSONResponse({"error": "the upload broke off"}, 503)
