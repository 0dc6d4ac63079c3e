"""Who may use the page: this machine's own browser, or whoever has the token."""

import hmac
import re
import secrets
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse, RedirectResponse

from onlearn.runtime.wire.endpoints import is_loopback
from onlearn.runtime.wire.images import MAX_FILE_BYTES
from onlearn.trainer.errors import SettingsError

HEADERS = {
    "Cache-Control": "no-store",  # or a deleted picture would stay on the viewer's disk
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
COOKIE_SECONDS = 365 * 86_400


def page_token(host: str, given: str | None) -> str | None:
    if given is not None and not re.fullmatch(r"[\w.~-]+", given, re.ASCII):
        raise SettingsError("--token must fit in a link: use letters, digits, - and _")
    return given or (None if is_loopback(host) else secrets.token_urlsafe(16))


def refusal(request: Request, token: str | None) -> Response | None:
    """The response that ends a request here, if it may not go on."""
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    try:
        name, origin_host = urlsplit(f"//{host}").hostname or "", urlsplit(origin).netloc if origin else host
    except ValueError:
        return PlainTextResponse("The Host or Origin header is malformed.", 400)
    # Another site can point its own name at 127.0.0.1, and would then count as this page's origin.
    if token is None and not is_loopback(name):
        return PlainTextResponse(
            "Open this page as 127.0.0.1 or localhost, or start the app with --token.", 403
        )
    is_foreign = request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    if origin_host != host or (is_foreign and request.url.path != "/"):
        return PlainTextResponse("Requests from other sites are refused.", 403)
    if token is not None and (response := _token_refusal(request, token)):
        return response
    length = request.headers.get("content-length", "0")
    if "transfer-encoding" in request.headers or int(length) > MAX_FILE_BYTES:
        return JSONResponse(
            {"error": f"a file must state its length, of at most {MAX_FILE_BYTES // 2**20} MiB"}, 413
        )
    return None


def _token_refusal(request: Request, token: str) -> Response | None:
    def is_right(given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), token.encode())

    cookie = f"onlearn-{request.scope['server'][1]}"  # browsers share cookies between a host's ports
    in_link = is_right(request.query_params.get("token", ""))
    if in_link and request.url.path == "/":  # move it out of the address bar
        response = RedirectResponse("./", 303)
        response.set_cookie(cookie, token, COOKIE_SECONDS, httponly=True, samesite="lax")
        return response
    bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
    if in_link or is_right(bearer) or is_right(request.cookies.get(cookie, "")):
        return None
    return PlainTextResponse("This page needs its token. Open the link that `onlearn camera` printed.", 401)
