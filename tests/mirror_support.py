"""Helpers for the tests of `send` and `receive`."""

import random
import socket
from contextlib import suppress

import numpy as np
from support import until

from fpsframe import FPS, Stream, make_keys, stream_names


def free_port():
    """Below those that the kernel hands out, so that no other connection takes it meanwhile."""
    while True:
        port = random.SystemRandom().randrange(20000, 30000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def keyed(folder, own, peer):
    """The parameters of the side `own`, which trusts `peer`. Keys are made as they are needed."""
    make_keys(*(folder / name for name in (own, peer) if not (folder / f"{name}.key").exists()))
    return {"secretkey": folder / f"{own}.key_secret", "peerkey": folder / f"{peer}.key"}


def started(name, module, values):
    fps = FPS.create(name, module, values)
    fps.run_start()
    return fps


def sending(port, name="sender", **values):
    return started(name, "send", {"sname_in": "cam", "port": port, **values})


def receiving(port, name="far", **values):
    """Its mirror has its name."""
    return started(name, "receive", {"sname_out": name, "port": port, "timeout": 1, **values})


def facts(stream):
    counts = stream.cnt0, stream.cnt1, stream.cnt2
    times = stream.atime_ns, stream.writetime_ns
    return stream.shape, stream.dtype, counts, times, stream.keywords.commented()


def await_mirror(source, name="far"):
    """Wait until that stream is like the source in every way."""
    until(lambda: name in stream_names())
    mirror = Stream(name)
    until(lambda: facts(mirror) == facts(source) and np.array_equal(mirror.read(), source.read()))
    return mirror


def write(stream, value):
    stream.write(np.full(stream.shape, value, stream.dtype))


def tally(receiver):
    return [receiver[f"status.{key}"] for key in ("received", "capped", "lost")]
