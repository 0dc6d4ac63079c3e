"""What the page is told when a request fails."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from onlearn.runtime import DaemonError

HTTP_STATUS = {"busy": 429, "timeout": 503, "too_large": 413, "disk_full": 507, "internal": 502}


def explain_errors(app: FastAPI) -> None:
    @app.exception_handler(DaemonError)
    def pass_on(_: Request, error: DaemonError) -> Response:
        message = "the daemon does not answer" if error.code == "timeout" else str(error)
        return JSONResponse({"error": message}, HTTP_STATUS.get(error.code, 400))

    @app.exception_handler(RequestValidationError)
    def explain(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return JSONResponse({"error": f"{first['loc'][-1]!a}: {first['msg']}"}, 400)
