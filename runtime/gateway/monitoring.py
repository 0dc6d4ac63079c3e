"""`/metrics` and `/health`. They ask the two sockets, so they answer even when a process is dead."""

import asyncio
import json
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from onlearn.runtime.client.channel import DaemonError
from onlearn.runtime.gateway.metrics import Status, Statuses
from onlearn.runtime.gateway.relay import Pool, Relay
from onlearn.trainer.samples import DEFAULT_QUESTION

TEXT: dict[int | str, dict[str, object]] = {200: {"content": {"text/plain": {}}}}


def router(relay: Relay) -> APIRouter:
    made = APIRouter(tags=["monitoring"])
    pools = {name: pool for name in ("learner", "server") if (pool := relay.pools.get(f"{name}'s health"))}

    @made.head("/health", include_in_schema=False)
    @made.get("/health", operation_id="health", responses={503: {"description": "one does not answer"}})
    async def health() -> Response:
        """Whether the learner and the server answer."""
        answers = [bool(status) for status in await asyncio.gather(*map(_status, pools.values()))]
        body = json.dumps(dict(zip(pools, answers, strict=True)))
        return Response(body, 200 if all(answers) else 503, media_type="application/json")

    @made.head("/metrics", include_in_schema=False)
    @made.get("/metrics", operation_id="metrics", response_class=Response, responses=TEXT)
    async def metrics(request: Request) -> Response:
        """For Prometheus."""
        registry = CollectorRegistry(auto_describe=True)
        registry.register(Statuses({name: await _statuses(pool) for name, pool in pools.items()}))
        names = request.query_params.getlist("name[]")
        encode, kind = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(registry.restricted_registry(names) if names else registry), media_type=kind)

    return made


async def _status(pool: Pool, question: str = DEFAULT_QUESTION) -> Status | None:
    with suppress(DaemonError):
        return await pool.ask({"op": "status", "question": question})
    return None


async def _statuses(pool: Pool) -> dict[str, Status]:
    if not (default := await _status(pool)):
        return {}
    statuses, names = {DEFAULT_QUESTION: default}, default.get("questions", [])
    if "classes" in default:  # the learner lists them in another reply
        with suppress(DaemonError):
            names = [row["name"] for row in (await pool.ask({"op": "questions"}))["questions"]]
    for name in names[1:]:
        if status := await _status(pool, name):  # or it has just been renamed or deleted
            statuses[name] = status
    return statuses
