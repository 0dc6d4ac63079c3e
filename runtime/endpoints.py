"""The sockets' addresses, and binding them safely."""

import ipaddress
import re
import socket
from pathlib import Path

import zmq

from onlearn.trainer.errors import OnlearnError, SettingsError

LEARN = "tcp://127.0.0.1:7450"
PREDICT = "tcp://127.0.0.1:7451"

# Past this ZeroMQ drops the connection with no reply, so it is well above the size that gets `too_large`.
DROPPED_FRAME_BYTES = 128 * 2**20
QUEUED_PER_CLIENT = 64


def check_endpoint(endpoint: str) -> str:
    tcp = re.fullmatch(r"tcp://(.+):(\d+)", endpoint)
    if not (tcp and 0 < int(tcp[2]) < 65536) and not re.fullmatch(r"ipc://.+", endpoint):
        raise SettingsError(f"{endpoint!r} is not an endpoint: write tcp://HOST:PORT or ipc://PATH")
    return endpoint


def bind(context: zmq.Context, endpoint: str, insecure: bool) -> zmq.Socket:
    transport, _, address = check_endpoint(endpoint).partition("://")
    if transport == "ipc":
        _refuse_occupied(Path(address))
    elif not insecure and not _is_loopback(address.rpartition(":")[0]):
        raise SettingsError(
            f"anyone who can reach {endpoint} could use it: bind 127.0.0.1, or add --insecure"
        )
    router = context.socket(zmq.ROUTER)
    router.linger = 500  # milliseconds for the last replies to leave
    router.maxmsgsize = DROPPED_FRAME_BYTES
    router.rcvhwm = QUEUED_PER_CLIENT
    router.tcp_keepalive = 1  # ZeroMQ's own heartbeats would drop a peer that is merely held back
    router.ipv6 = address.startswith("[")
    try:
        router.bind(endpoint.replace("tcp://localhost:", "tcp://127.0.0.1:"))
    except zmq.ZMQError as error:
        router.close(0)
        cause = zmq.strerror(error.errno or 0)
        raise OnlearnError(f"cannot listen on {endpoint} ({cause}): choose another endpoint") from error
    return router


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def _refuse_occupied(path: Path) -> None:
    """ZeroMQ would delete whatever is at the path, a live daemon's socket too."""
    if not path.exists():
        return
    if not path.is_socket():
        raise OnlearnError(f"{path} exists and is not a socket: choose another endpoint")
    with socket.socket(socket.AF_UNIX) as probe:
        if probe.connect_ex(str(path)) == 0:
            raise OnlearnError(
                f"cannot listen on ipc://{path} (Address already in use): choose another endpoint"
            )
