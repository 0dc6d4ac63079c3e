"""The one web app: the protocol's routes, DeepStack's, monitoring and the camera's page, behind one guard."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from starlette.types import ASGIApp

from onlearn.runtime.client.channel import DaemonError
from onlearn.runtime.gateway import deepstack, monitoring, openapi, operations
from onlearn.runtime.gateway.errors import API, refusal
from onlearn.runtime.gateway.guard import PUBLIC, Guard
from onlearn.runtime.gateway.relay import Relay
from onlearn.runtime.gateway.tokens import Tokens
from onlearn.runtime.gateway.uploads import DiscardUnread, UploadLimits

METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "QUERY"]


def web_app(relay: Relay, tokens: Tokens, page: ASGIApp | None = None) -> ASGIApp:
    # FastAPI's own pages of documentation would load scripts from other hosts.
    app = FastAPI(title="onlearn", version=version("onlearn"), docs_url=None, redoc_url=None)
    for router in operations.router(relay), deepstack.router(relay, tokens), monitoring.router(relay):
        app.include_router(router)
    if tokens:
        openapi.require_token(app, PUBLIC)

    @app.exception_handler(DaemonError)
    async def refuse(request: Request, error: DaemonError) -> Response:
        return refusal(request.scope["path"], error)

    @app.api_route(API + "{_:path}", methods=METHODS, include_in_schema=False)
    async def no_such_route(request: Request) -> Response:
        path = request.scope["path"]
        if allowed := ", ".join(app.openapi()["paths"].get(path, ())).upper():
            response = refusal(path, DaemonError("wrong_method", f"{path} takes {allowed}"))
            response.headers["Allow"] = allowed
            return response
        only = "" if "learn" in relay.pools else " on a device that only answers"
        return refusal(path, DaemonError("not_found", f"there is no {path}{only}: see /openapi.json"))

    if page:
        app.mount("/", page)
    else:
        app.add_route("/", lambda _: RedirectResponse("openapi.json"), include_in_schema=False)
    return DiscardUnread(Guard(UploadLimits(app), tokens, [*operations.ASKING_PATHS, "/metrics"]))


def monitoring_app(relay: Relay) -> ASGIApp:
    """For `--metrics`, whose port has no token and so must offer nothing else."""
    app = FastAPI(openapi_url=None)
    app.include_router(monitoring.router(relay))
    return app
