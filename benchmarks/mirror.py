"""What `send` and `receive` add to a frame's way, beside a bare ZeroMQ message of its size.

Both go between two processes over loopback TCP, paced, with other pixels each time. The message
is timed from the call of `send` to the return of `recv`; the mirror, with default settings, from
a frame's publication in the source to its publication in the mirror.

The peer is the quickest message, which is copied at neither end. A mirror has to copy at both,
since a stream is overwritten in place, so the table also has pyzmq's default, which does too.
"""

import argparse
import multiprocessing
import socket
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import zmq
from harness import WARM_UP_FRAMES, percentiles, private_folder, report, running, wait_for_turn

from fpsframe import Stream, compiled, make_keys
from fpsframe.native.libc import SECOND, monotonic, sleep_until
from fpsframe.streams.catalog import stream_path
from fpsframe.streams.mapping import open_mapping
from fpsframe.streams.port import header_at, port_at, trace_at
from fpsframe.streams.writing import publish

# The side of a float32 frame; its rate in Hz, plain and with CURVE.
CASES = {16: (1000, 1000), 120: (1000, 1000), 512: (200, 100), 1024: (100, 50)}
ROUNDS, ROUND_SECONDS = 40, 0.12  # short turns, since a host's speed drifts within a second
KEYWORDS = {f"KEY{number}": float(number) for number in range(8)}


def _bare_receive(port: int, server_key: bytes | None, orders: Connection) -> None:
    with zmq.Context() as context, context.socket(zmq.PULL) as puller:
        if server_key:
            puller.curve_publickey, puller.curve_secretkey = zmq.curve_keypair()
            puller.curve_serverkey = server_key
        puller.connect(f"tcp://127.0.0.1:{port}")
        for count, copy in iter(orders.recv, None):
            arrivals = []
            for _ in range(count):
                puller.recv(copy=copy)
                arrivals.append(time.monotonic_ns())
            orders.send(arrivals)


def bare(pusher: Any, orders: Connection, frames: Any, count: int, period: int, copy: bool) -> Any:
    orders.send((count, copy))
    departures, start = [], time.monotonic_ns()
    for number in range(count):
        start = max(start + period, time.monotonic_ns())
        frame = frames[number % len(frames)]
        wait_for_turn(start)
        departures.append(time.monotonic_ns())
        pusher.send(frame, copy=copy)
    return (np.array(orders.recv()) - departures) / 1000


@compiled(checked=False)
def _drive(source: int, mirror: int, frames: Any, period: int, times: Any) -> None:
    """It looks at the mirror only when the next frame is nearly due, and so disturbs nothing."""
    start, sent, copy = monotonic(), port_at(source), port_at(mirror)
    for number in range(len(times)):
        start = max(start + period, monotonic())
        wait_for_turn(start)
        publish(source, frames[number % len(frames)].ctypes.data, 0, 0, 0, 0)
        sleep_until(start + period - 150_000)
        while header_at(copy.header).cnt0 != header_at(sent.header).cnt0:
            if monotonic() > start + 5 * SECOND:
                raise TimeoutError("the frame did not arrive")
            sleep_until(monotonic() + 50_000)
        arrival = trace_at(copy.trace)
        times[number] = arrival.streamupdate_s * SECOND + arrival.streamupdate_ns - sent.writetime


def ours(frames: Any, count: int, period: int) -> Any:
    source, mirror = open_mapping(stream_path("in")), open_mapping(stream_path("out"))
    times = np.zeros(count, np.int64)
    _drive(source.address, mirror.address, frames.reshape(len(frames), -1), period, times)
    if not np.array_equal(Stream("out").read(), frames[(count - 1) % len(frames)]):
        raise SystemExit("wrong result: the mirror differs from its source")
    return times / 1000


def compare(side: int, rate: int, keys: Path | None) -> list[Any]:
    """The percentiles of each, from rounds in which they take turns."""
    frames = np.random.default_rng(0).random((8, side, side), np.float32)
    Stream.create("in", data=frames[0], keywords=KEYWORDS)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        sending = {"sname_in": "in", "port": probe.getsockname()[1]}
    receiving = {"sname_out": "out", "port": sending["port"]}
    if keys:
        sending |= {"secretkey": keys / "a.key_secret", "peerkey": keys / "b.key"}
        receiving |= {"secretkey": keys / "b.key_secret", "peerkey": keys / "a.key"}
    with (
        zmq.Context() as context,
        context.socket(zmq.PUSH) as pusher,
        running("send", sending, "send"),
        running("receive", receiving, "receive"),
    ):
        public, secret = zmq.curve_keypair() if keys else (None, None)
        if keys:
            pusher.curve_secretkey, pusher.curve_server = secret, True
        port = pusher.bind_to_random_port("tcp://127.0.0.1")
        spawning = multiprocessing.get_context("spawn")
        orders, theirs = spawning.Pipe()
        peer = spawning.Process(target=_bare_receive, args=(port, public, theirs), daemon=True)
        peer.start()

        def take_turns(count: int) -> list[Any]:
            paced = frames, count, SECOND // rate
            return [*(bare(pusher, orders, *paced, copy) for copy in (True, False)), ours(*paced)]

        take_turns(min(WARM_UP_FRAMES, rate // 4))
        rounds = [take_turns(int(ROUND_SECONDS * rate)) for _ in range(ROUNDS)]
        orders.send(None)
        peer.join()
    return [percentiles(times) for times in zip(*rounds, strict=True)]


def main(sides: tuple[int, ...] = tuple(CASES)) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        make_keys(Path(folder, "a"), Path(folder, "b"))
        for side in sides:
            for rate, keys in zip(CASES[side], (None, Path(folder)), strict=True):
                copying, peer, mirror = compare(side, rate, keys)
                case = [f"{side}x{side}", "CURVE" if keys else "plain", rate]
                rows.append([*case, *peer, *mirror, *(mirror / peer), copying[0]])
    columns = [c for what in ("bare", "mirror", "ratio") for c in (f"{what} p50", "p99", "p99.9")]
    report(
        "A float32 frame over loopback TCP, µs.", ("frame", "", "Hz", *columns, "copying p50"), rows
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, choices=CASES, action="append")
    with private_folder():
        main(tuple(parser.parse_args().side or CASES))
