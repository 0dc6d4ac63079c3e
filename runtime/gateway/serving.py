"""Running the web app in a thread, where the settings allow it."""

import logging
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from onlearn.runtime.gateway.app import monitoring_app, web_app
from onlearn.runtime.gateway.relay import Daemon, Relay
from onlearn.runtime.gateway.tokens import Tokens
from onlearn.runtime.settings import DaemonSettings
from onlearn.runtime.wire import endpoints
from onlearn.trainer.errors import SettingsError

log = logging.getLogger(__name__)

STOP_SECONDS = 3


@contextmanager
def serving_api(settings: DaemonSettings, tokens: Tokens, can_learn: bool = True) -> Iterator[None]:
    """On `--http`."""
    if not (tokens or endpoints.is_loopback(endpoints.host_and_port(settings.http)[0])):
        raise SettingsError(
            f"anyone who can reach {settings.http} could use it: "
            "bind 127.0.0.1, or add --token or --predict-token"
        )
    if settings.keys and not tokens:
        raise SettingsError("--http would let in those whom --keys keeps out: add --token or --predict-token")
    daemon = own_daemon(settings, can_learn)
    with endpoints.listen(settings.http) as listener, serving([listener], daemon, settings, tokens):
        log.info("HTTP ready on %s", link(listener, settings))
        yield


@contextmanager
def serving_metrics(settings: DaemonSettings) -> Iterator[None]:
    """On `--metrics`."""
    if not (settings.insecure or endpoints.is_loopback(endpoints.host_and_port(settings.metrics)[0])):
        raise SettingsError(
            f"anyone who can reach {settings.metrics} could read its labels: "
            "bind 127.0.0.1, or add --insecure"
        )
    relay = Relay(own_daemon(settings))
    with endpoints.listen(settings.metrics) as listener, _running(monitoring_app(relay), relay, [listener]):
        yield


@contextmanager
def serving(
    listeners: list[socket.socket],
    daemon: Daemon,
    settings: DaemonSettings,
    tokens: Tokens,
    page: ASGIApp | None = None,
) -> Iterator[None]:
    tls, relay = _tls(settings), Relay(daemon)
    with _running(web_app(relay, tokens, page), relay, listeners, tls):
        yield


def own_daemon(settings: DaemonSettings, can_learn: bool = True) -> Daemon:
    return Daemon(settings.learn if can_learn else None, settings.predict, settings.access.own_key)


def link(listener: socket.socket, settings: DaemonSettings) -> str:
    host, port = listener.getsockname()[:2]
    host = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"{'https' if settings.tls_cert else 'http'}://{host}:{port}/"


def _tls(settings: DaemonSettings) -> ssl.SSLContext | None:
    if not settings.tls_cert:
        if settings.tls_key:
            raise SettingsError("--tls-key needs its certificate: add --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    for path in filter(None, (settings.tls_cert, settings.tls_key)):
        if not Path(path).is_file():
            raise SettingsError(f"{path} is not a file: check --tls-cert and --tls-key")
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key or None, password="")  # never a prompt
    except OSError as error:
        raise SettingsError(
            f"cannot use the certificate {settings.tls_cert} ({error.strerror}): "
            "give it in PEM, and as --tls-key its own key, with no passphrase"
        ) from error
    return context


@contextmanager
def _running(
    app: ASGIApp, relay: Relay, listeners: list[socket.socket], tls: ssl.SSLContext | None = None
) -> Iterator[None]:
    config = uvicorn.Config(
        app,
        log_level="error",
        access_log=False,  # it would hold tokens
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=2 * STOP_SECONDS,
    )
    config.load()
    config.ssl = tls
    # A reply is two writes, and the second would wait 40 ms for an acknowledgement.
    for listener in listeners:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=(listeners,), name="http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(STOP_SECONDS)
        relay.cancel()  # what still waits for the daemon is told to come again
        thread.join()
        relay.close()
