"""What the sockets of both ends have in common."""

import math
from collections.abc import Iterator
from pathlib import Path

import zmq
from zmq.utils.monitor import recv_monitor_message

from fpsframe import Run
from fpsframe.keys import own_keys

from . import addresses, wire

# As plain integers: work on pyzmq's enumerations would cost microseconds for each frame.
NOW, MORE_NOW, READABLE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE), int(zmq.POLLIN)

Context = zmq.Context[zmq.Socket[bytes]]
Keys = tuple[bytes, bytes] | None  # public and secret


def keys_of(run: Run) -> Keys:
    return own_keys(Path(run["secretkey"])) if run["secretkey"] else None


def new_context() -> Context:
    context = zmq.Context()
    context.linger = 0
    return context


class WatchedSocket:
    """A socket for a module's `host`, with its own keys, and news of its connections."""

    def __init__(self, run: Run, context: Context, kind: int, most_bytes: int, keys: Keys) -> None:
        self.socket = socket = context.socket(kind)
        self._monitor = socket.get_monitor_socket(
            zmq.EVENT_DISCONNECTED
            | zmq.EVENT_CLOSED
            | zmq.EVENT_HANDSHAKE_SUCCEEDED
            | zmq.EVENT_HANDSHAKE_FAILED_AUTH
            | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
            | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
        )
        socket.ipv6 = addresses.is_ipv6(run["host"])
        socket.maxmsgsize = most_bytes
        # Only a peer that breaks the rules can fill these. ZeroMQ counts in halves of them.
        socket.sndhwm = socket.rcvhwm = 3 * wire.WIDEST_WINDOW
        # TCP finds a cut link. ZeroMQ's own heartbeat would also end one that is merely slow.
        socket.tcp_maxrt = socket.connect_timeout = int(1000 * run["timeout"])
        socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, math.ceil(run["timeout"])
        if keys:
            socket.curve_publickey, socket.curve_secretkey = keys

    def events(self) -> Iterator[tuple[int, int]]:
        """Each with its detail."""
        while self._monitor.poll(0):
            news = recv_monitor_message(self._monitor)
            yield news["event"], news["value"]

    def close(self, linger_seconds: float = 0) -> None:
        self.socket.disable_monitor()
        self._monitor.close()
        self.socket.close(int(1000 * linger_seconds))


def read_to_end(socket: zmq.Socket[bytes], part: zmq.Frame) -> zmq.Frame | None:
    """The part that follows this one, if it is the last of the message."""
    count = 0
    while part.more:
        part, count = socket.recv(copy=False), count + 1
    return part if count == 1 else None
