"""`send` and `receive` as processes, over loopback."""

import os
import signal
import time

import numpy as np
import pytest
import zmq
from fpsframe.modules.mirror import wire
from mirror_support import (
    await_mirror,
    free_port,
    receiving,
    sending,
    started,
    tally,
    write,
)
from support import EXAMPLES, fps, until
from tui_support import driven, panel

import fpsframe
from fpsframe import FPS, FpsError, Stream
from fpsframe.streams import keywords
from fpsframe.streams.backlog import take_next
from fpsframe.streams.catalog import stream_path
from fpsframe.streams.layout import DATATYPES
from fpsframe.streams.mapping import open_mapping
from fpsframe.streams.writing import announce_copy


@pytest.fixture
def port():
    return free_port()


def test_a_mirror_follows_its_source_through_every_change(cam, port, rng):
    sender, receiver = sending(port), receiving(port)
    reader = Stream("far")
    assert (reader.shape, reader.cnt0) == ((4, 6), 0)  # a blank source is no frame

    cam.keywords.replace({"EXPTIME": (0.5, "seconds"), "FILTER": "H", "GAIN": 3})
    header = open_mapping(stream_path("cam")).header
    header.cnt1, header.cnt2 = 7, 2**63 + 9
    cam.write(frame := rng.random((4, 6), np.float32), atime_ns=1234567890123)
    assert np.array_equal(reader.wait(20), frame)
    assert await_mirror(cam).atime_ns == 1234567890123
    del cam.keywords["FILTER"]
    write(cam, 2)
    assert list(await_mirror(cam).keywords) == ["EXPTIME", "GAIN"]

    sender["maxrate"] = 1e6  # which sets off a step, but is no frame
    until(lambda: sender.processinfo.loopcnt == 4)
    write(cam, 3)
    await_mirror(cam)
    assert tally(receiver) == [3, 0, 0]
    assert receiver.processinfo.loopcnt == 3

    shapes = [(5,), (3, 1), (2, 3, 5), (700, 300)]
    for index, (dtype, _) in enumerate(DATATYPES.values()):
        data = (100 * rng.random(shapes[index % len(shapes)])).astype(dtype)
        await_mirror(source := Stream.create("cam", data=data))
    source = Stream.create("cam", data=data, keywords={f"K{n}": n for n in range(80)})
    write(source, 4)
    await_mirror(source)
    fpsframe.remove_streams("far")
    await_mirror(source)


def test_readers_carry_on_when_the_sender_restarts_and_its_count_goes_back(cam, port, tmp_path):
    for value in range(5):
        write(cam, value)
    sender, receiver = sending(port), receiving(port)
    inode, reader = fpsframe.stream_info("far").inode, await_mirror(cam)
    started("scale", EXAMPLES / "scale_compiled.py", {"sname_in": "far", "sname_out": "out"})
    out, since = Stream("out"), receiver["status.since"]
    assert receiver["status.link"] == "connected"

    os.kill(sender.processinfo.pid, signal.SIGKILL)
    until(lambda: receiver["status.link"] == "connecting")
    assert since < receiver["status.since"] <= time.time()
    cam = Stream.create("cam", data=np.full((4, 6), 9, np.float32))
    sender.run_start()
    assert (reader.wait(20) == 9).all()
    assert (out.wait(20) == 9).all()
    assert (reader.cnt0, fpsframe.stream_info("far").inode) == (1, inode)

    # A restart of the receiver is no frame.
    receiver.run_stop()
    assert receiver["status.link"] == "stopped"
    until(lambda: sender["status.receivers"] == 0)
    receiver.run_start()
    write(cam, 10)
    assert (out.wait(20) == 10).all()
    assert tally(receiver) == [1, 0, 0]


def test_a_reference_that_is_made_anew_with_the_same_count_reaches_its_loop(port):
    Stream.create("cam", data=np.float32([1, 1]))
    sending(port), receiving(port)
    x, _ = Stream.create("x", data=np.float32([0, 0])), Stream.create("m", data=np.eye(2))
    values = {"sname_in": "x", "sname_modes": "m", "sname_outmodesval": "y"}
    started("loop", "mvm", values | {"option.sname_refout": "far"})
    y = Stream("y")
    await_mirror(Stream.create("cam", data=np.float32([5, 5])))
    until(lambda: write(x, 0) or (y.wait(20) == 5).all())


def test_a_cap_passes_frames_over_but_never_the_last(cam, port):
    write(cam, 0)
    sender = sending(port)
    slow, full = receiving(port, "slow", maxrate=4), receiving(port, "full")
    watched, began = await_mirror(cam, "full"), time.monotonic()
    watched.read()
    for value in range(1, 200):
        write(cam, value)
        watched.wait(20)
    await_mirror(cam, "slow")
    received, capped, lost = tally(slow)
    assert received <= 3 + 4 * (time.monotonic() - began)
    assert (received + capped + lost, tally(full)) == (200, [200, 0, 0])
    assert capped > lost

    slow.run_stop()
    until(lambda: sender["status.receivers"] == 1)

    # The sender's cap holds for all, until it is lifted or the sender stops.
    for end in (lambda: sender.update({"maxrate": 0}), sender.run_stop):
        sender["maxrate"], capped = 1e-3, sender["status.capped"]
        for value in (1, 2, 3):
            write(cam, value)
        until(lambda capped=capped: sender["status.capped"] == capped + 2)
        assert watched.cnt0 == cam.cnt0 - 3
        end()
        await_mirror(cam, "full")
    assert tally(full) == [202, 4, 0]


def test_the_last_frame_arrives_together_with_the_senders_end(cam, port):
    write(cam, 0)
    sender, receiver = sending(port, maxrate=1e-3), receiving(port)
    for value in range(1, 5):
        until(lambda: receiver["status.link"] == "connected")
        write(cam, value)
        os.kill(receiver.processinfo.pid, signal.SIGSTOP)
        sender.run_stop()
        os.kill(receiver.processinfo.pid, signal.SIGCONT)
        until(lambda: receiver["status.link"] == "connecting")
        assert (Stream("far").read() == value).all()
        sender.run_start()


def test_a_receiver_that_is_held_up_loses_frames_and_holds_no_one_back(cam, port):
    write(cam, 0)
    sender = sending(port, timeout=1)
    held, _ = receiving(port, "held", window=2), receiving(port)
    reader = await_mirror(cam)
    reader.read(), await_mirror(cam, "held")
    os.kill(held.processinfo.pid, signal.SIGSTOP)
    for value in range(100):
        write(cam, value)
        assert (reader.wait(20) == value).all()
    until(lambda: sender["status.receivers"] == 1)
    os.kill(held.processinfo.pid, signal.SIGCONT)
    await_mirror(cam, "held")
    until(lambda: sum(tally(held)) == 101)
    received, capped, lost = tally(held)
    assert received <= 4  # the first, a window's worth, and the newest
    assert (capped, lost) == (0, held.processinfo.missed)
    until(lambda: (sender["status.lost"], sender["status.receivers"]) == (lost, 2))

    held.pause()
    until(lambda: held["status.link"] == "paused")
    for value in range(10):
        write(cam, value)
        reader.wait(20)
    held.resume()
    await_mirror(cam, "held")
    until(lambda: tally(held) == [received + 1, 0, lost + 9])

    os.kill(sender.processinfo.pid, signal.SIGSTOP)
    until(lambda: held["status.link"] == "silent")
    os.kill(sender.processinfo.pid, signal.SIGCONT)
    until(lambda: held["status.link"] == "connected")


def test_frames_are_whole_under_a_writer_that_never_rests(port):
    cam = Stream.create("cam", (200, 200), "int32")
    _, receiver = sending(port), receiving(port)
    mirror, checked = Stream("far"), set()
    while len(checked) < 30:
        for _ in range(20):
            write(cam, cam.cnt0 + 1)
        assert (mirror.read() == mirror.seen).all()
        checked.add(mirror.seen)
        if len(checked) % 3 == 0:  # which comes between a frame's arrival and its step
            receiver.pause()
            receiver.resume()
    await_mirror(cam)
    until(lambda: sum(tally(receiver)) == cam.cnt0)


def test_frames_that_wait_for_a_slow_link_keep_their_pixels(port):
    cam = Stream.create("cam", (2000, 2000), "int32")  # more than TCP holds
    write(cam, 1)
    sender = sending(port, timeout=60)
    with zmq.Context() as context, context.socket(zmq.DEALER) as slow:
        slow.rcvhwm, slow.rcvtimeo, slow.linger = 1, 20_000, 0
        slow.connect(f"tcp://127.0.0.1:{port}")
        slow.send(wire.request(0, 10, 0))
        for count in range(1, 9):
            until(lambda count=count: sender["status.sent"] == count)
            write(cam, count + 1)
        messages = (parts for parts in iter(slow.recv_multipart, None) if len(parts) == 2)
        for count, (head, pixels) in zip(range(1, 10), messages, strict=False):
            assert wire.read_frame(head, memoryview(pixels)).cnt0 == count
            assert (np.frombuffer(pixels, np.int32) == count).all()


def test_keywords_that_change_while_a_frame_is_sent_arrive_whole(cam, port):
    sending(port), receiving(port)
    mirror = Stream("far")
    source, copy = (open_mapping(stream_path(name)) for name in ("cam", "far"))
    for value in range(300):
        write(cam, value)
        for record in source.keywords:
            keywords._replace(record, keywords.keyword_record("K", str(value % 10) * 15))
        mirror.wait(20)
        assert not any(record.cnt for record in copy.keywords)


def test_a_recorder_of_the_mirror_takes_no_old_frame_for_a_new_one(cam):
    """The count goes back and then skips some, which the spool had before."""
    writer, reader = (open_mapping(stream_path("cam")) for _ in range(2))
    reader.spool.request()
    writer.spool.serve()
    frame = np.empty((4, 6), np.float32)
    for counts in ((1, 2, 3, 4), (1,), (4,)):
        for count in counts:
            announce_copy(writer.address, count, 0, 0)
        for count in counts:
            take_next(reader.address, frame.ctypes.data, 0)
            assert reader.port.seen == count


def test_a_receiver_may_start_first(cam, port):
    receiver = receiving(port, timeout=0.5)
    assert receiver["status.link"] == "connecting"
    assert f"no answer from 127.0.0.1:{port}" in receiver.processinfo.message
    until(lambda: receiver.processinfo.timeouts)
    assert (receiver.processinfo.loopcnt, fpsframe.stream_names()) == (0, ["cam"])
    write(cam, 1)
    sending(port)
    await_mirror(cam)

    for module, values, cause in (
        ("send", {"sname_in": "cam"}, "cannot listen on .* already in use"),
        ("receive", {"sname_out": "far"}, "already writes"),
        ("receive", {"sname_out": "cam"}, "the sender's own source"),
    ):
        with pytest.raises(FpsError, match=cause):
            started(f"second-{cause[:3]}", module, values | {"port": port}).wait(20)


@driven
async def test_a_pipeline_has_both_ends_in_chains_and_shows_in_the_panel(port, tmp_path):
    scale = f'module = "{EXAMPLES}/scale_compiled.py"'
    (file := tmp_path / "both.toml").write_text(f"""
        chains = [["before", "give"], ["get", "after"]]
        streams.cam.shape = [4, 6]
        fps.before = {{ {scale}, sname_in = "cam", sname_out = "near", gain = 2 }}
        fps.give = {{ module = "send", sname_in = "near", port = {port} }}
        fps.get = {{ module = "receive", sname_out = "far", port = {port} }}
        fps.after = {{ {scale}, sname_in = "far", sname_out = "out", gain = 3 }}
    """)
    fps("up", file)
    out = Stream("out")
    write(Stream("cam"), 1)
    assert (out.wait(20) == 6).all()
    assert FPS("get").processinfo.pid == FPS("after").processinfo.pid
    async with panel() as operator:
        await operator.press("5")
        await operator.sees(r"≋ near .*\n.*─▶ give +● running")
        await operator.sees(r"▶ get +● running.*\n.*─≋ far .*\n.*─▶ after")
    fps("down", file)
    assert fpsframe.stream_names() == []
