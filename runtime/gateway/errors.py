"""A refusal, in the form that the caller of each path expects."""

from fastapi import Response
from fastapi.responses import JSONResponse, PlainTextResponse

from onlearn.runtime.client.channel import DaemonError

API, DEEPSTACK = "/v1/", "/v1/vision/"
STATUS = {
    "bad_request": 400,
    "bad_image": 400,
    "unauthorized": 401,
    "refused": 403,
    "not_found": 404,
    "wrong_method": 405,
    "slow_upload": 408,
    "no_model": 409,
    "too_large": 413,
    "busy": 429,
    "internal": 500,
    "timeout": 503,
    "disk_full": 507,
}
HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "2"},
}


def refusal(path: str, error: DaemonError, request_id: str | None = None) -> Response:
    status, message = STATUS.get(error.code, 500), str(error).encode(errors="replace").decode()
    if path.startswith(DEEPSTACK):
        return JSONResponse({"success": False, "error": message}, status, HEADERS.get(status))
    if path.startswith(API):
        body = {"ok": False, "error": {"code": error.code, "message": message}}
        return JSONResponse(
            body | ({} if request_id is None else {"id": request_id}), status, HEADERS.get(status)
        )
    return PlainTextResponse(message, status, HEADERS.get(status))
