"""The page's files and routes, which the gateway serves behind its guard."""

from collections.abc import Callable
from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from onlearn.camera_demo.routes import boxes, live, memory, questions, regions, review, site, teaching
from onlearn.camera_demo.routes.actions import run_actions_once
from onlearn.camera_demo.routes.errors import explain_errors
from onlearn.camera_demo.watching.watchers import Watchers
from onlearn.runtime import Client


def page_app(watchers: Watchers, connect: Callable[..., Client]) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.site, app.state.connect = watchers, connect
    run_actions_once(app)
    explain_errors(app)
    for part in live, teaching, boxes, site, questions, regions, review, memory:
        app.include_router(part.router)
    app.mount("/", StaticFiles(directory=Path(__file__).parent.parent / "page", html=True))
    return app
