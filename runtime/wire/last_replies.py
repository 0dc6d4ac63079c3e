"""The last reply to a REQ peer, before its connection is closed.

Such a peer sends again as soon as it has a reply. What it writes to a connection that then closes is lost,
and it waits for ever. If it cannot write by then, ZeroMQ keeps its request for the next daemon.
"""

import os
import socket
from contextlib import suppress

import zmq

PING = b"\x04\x07\x04PING\x00\x00"  # ZMTP 3.1: a command of 7 bytes, with no time to live
MORE, LONG = 1, 2  # the flags of a ZMTP frame


def send(router: zmq.Socket, frames: list[bytes], descriptor: int) -> None:
    """`descriptor` is that of the request's connection. The router must be closed right afterwards."""
    with suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as connection:  # the peer may have left
        if connection.family in (socket.AF_INET, socket.AF_INET6):
            _join_to_the_close(connection)
        elif router.mechanism == zmq.NULL and _is_of(router, connection):
            _send_after_blocking_writes(connection, frames[1:])
            return
    router.send_multipart(frames)


def _join_to_the_close(connection: socket.socket) -> None:
    """Linux then keeps a short reply back for up to 200 ms, and sends it in one segment with the FIN."""
    if hasattr(socket, "TCP_CORK"):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)


def _is_of(router: zmq.Socket, connection: socket.socket) -> bool:
    """A descriptor may have been used again since its peer left."""
    return b"ipc://" + os.fsencode(connection.getsockname()).replace(b"\0", b"@") == router.last_endpoint


def _send_after_blocking_writes(connection: socket.socket, frames: list[bytes]) -> None:
    """A Unix socket cannot join the two. But a peer whose PONG cannot be written leaves its queue alone.

    ZeroMQ drops the connection once it cannot read from it, so the reply is written here.
    """
    connection.shutdown(socket.SHUT_RD)
    flags = [LONG | MORE] * (len(frames) - 1) + [LONG]
    encoded = (
        bytes([flag]) + len(frame).to_bytes(8) + frame for flag, frame in zip(flags, frames, strict=True)
    )
    connection.sendall(PING + b"".join(encoded))
