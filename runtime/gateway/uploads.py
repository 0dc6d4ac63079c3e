"""How much of requests' bodies may be in memory: each one, and all at once."""

import asyncio
from collections import defaultdict
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onlearn.runtime.client.channel import DaemonError
from onlearn.runtime.gateway.errors import refusal
from onlearn.runtime.wire.protocol import MAX_MESSAGE_BYTES

SMALL_BYTES = 2**16  # the server has read this much anyway
ROOM_BYTES = MAX_MESSAGE_BYTES + 16 * 2**20
WAIT_SECONDS = 10
SILENCE_SECONDS = 20
DISCARD_SECONDS = 5


def _length(scope: Scope) -> int | None:
    """None for a body that comes in chunks."""
    headers = Headers(scope=scope)
    return None if "transfer-encoding" in headers else int(headers.get("content-length", 0))


class _Room:
    def __init__(self) -> None:
        self._free, self._freed = ROOM_BYTES, asyncio.Event()

    async def take(self, size: int) -> None:
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                while size > self._free:
                    self._freed.clear()
                    await self._freed.wait()
        except TimeoutError:
            raise DaemonError("busy", "too much is being uploaded: send this again later") from None
        self._free -= size

    def give_back(self, size: int) -> None:
        self._free += size
        self._freed.set()


class UploadLimits:
    """A body waits, unread, until there is room for it. Each right has a room of its own."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._rooms: dict[str | None, _Room] = defaultdict(_Room)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        room, length = self._rooms[scope["state"]["right"]], _length(scope)
        held, read, is_whole = 0, 0, length == 0

        async def hold(size: int) -> None:
            nonlocal held
            if size > MAX_MESSAGE_BYTES:
                raise DaemonError("too_large", f"the request is over {MAX_MESSAGE_BYTES // 2**20} MiB")
            if size > SMALL_BYTES and not held:
                # One in chunks takes the most at once, or several could each wait for the others' room.
                await room.take(wanted := length or MAX_MESSAGE_BYTES)
                held = wanted

        async def receive_within_limits() -> Message:
            nonlocal read, is_whole
            try:
                message = await asyncio.wait_for(receive(), None if is_whole else SILENCE_SECONDS)
            except TimeoutError:
                raise DaemonError(
                    "slow_upload", f"nothing came for {SILENCE_SECONDS} s: send it again"
                ) from None
            read, is_whole = read + len(message.get("body", b"")), not message.get("more_body")
            await hold(read)
            return message

        try:
            await hold(length or 0)
            await self._app(scope, receive_within_limits, send)
        except DaemonError as error:
            await refusal(scope["path"], error)(scope, receive, send)
        except ClientDisconnect:
            await refusal(scope["path"], DaemonError("bad_request", "it broke off"))(scope, receive, send)
        finally:
            room.give_back(held)


class DiscardUnread:
    """Closing a connection on an unread body resets it, and its client would never see why it was refused."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_unread = _length(scope) != 0

        async def receive_and_note() -> Message:
            nonlocal is_unread
            message = await receive()
            is_unread = message.get("more_body", False)
            return message

        async def send_then_discard(message: Message) -> None:
            if is_unread and message["type"] == "http.response.body" and not message.get("more_body"):
                await send({**message, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(DISCARD_SECONDS):
                        while is_unread:
                            await receive_and_note()
                message = {"type": "http.response.body"}
            await send(message)

        await self._app(scope, receive_and_note, send_then_discard)
