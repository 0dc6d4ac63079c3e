"""The page's files and routes, behind one guard."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles

from onlearn.camera_demo import access
from onlearn.camera_demo.routes import boxes, live, memory, questions, regions, review, site, teaching
from onlearn.camera_demo.routes.actions import run_actions_once
from onlearn.camera_demo.routes.errors import explain_errors
from onlearn.camera_demo.watching.watchers import Watchers
from onlearn.runtime import Client


def web_app(watchers: Watchers, connect: Callable[..., Client], token: str | None) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.site, app.state.connect = watchers, connect
    run_actions_once(app)  # added first, so that it runs behind the guard

    @app.middleware("http")
    async def guard(request: Request, go_on: Callable[[Request], Awaitable[Response]]) -> Response:
        response = access.refusal(request, token) or await go_on(request)
        response.headers.update(access.HEADERS)
        return response

    explain_errors(app)
    for part in live, teaching, boxes, site, questions, regions, review, memory:
        app.include_router(part.router)
    app.mount("/", StaticFiles(directory=Path(__file__).parent.parent / "page", html=True))
    return app
