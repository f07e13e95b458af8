"""Keys, addresses, and messages that are not as they should be."""

import pickle
import shutil
import socket
import struct
from contextlib import suppress

import numpy as np
import pytest
import zmq
from fpsframe.modules.mirror import wire
from hypothesis import given
from hypothesis import strategies as st
from mirror_support import await_mirror, free_port, keyed, receiving, sending, write
from support import fps, until

import fpsframe
from fpsframe import FPS, BadInput, Stream
from fpsframe.keys import own_keys
from fpsframe.streams import layout
from fpsframe.streams.mapping import new_header

PIXELS = np.arange(6, dtype="<u2").tobytes()


def head(**changes):
    """Of a frame of 2x3 uint16, laid out as the manual says."""
    words = {"version": 1, "number": 1, "capped": 0, "datatype": 3, "x": 3, "y": 2, "z": 0}
    words |= {"created": 5, "cnt0": 8, "cnt1": 0, "cnt2": 0, "atime": 11, "writetime": 12}
    return b"FPSF-MIR" + struct.pack("<13q", *(words | changes).values())


def problems(module, values):
    stream = {"sname_in": "cam"} if module == "send" else {"sname_out": "far"}
    found = "; ".join(map(str, FPS.create("checked", module, stream | values).problems))
    fpsframe.remove_fps("checked")
    return found


def test_keygen_keeps_secrets_private_and_replaces_nothing(tmp_path):
    fps("keygen", "keys/rtc", "keys/desk", cwd=tmp_path, umask=0)
    files = {path.name: path.read_bytes() for path in (tmp_path / "keys").iterdir()}
    assert sorted(files) == ["desk.key", "desk.key_secret", "rtc.key", "rtc.key_secret"]
    assert (tmp_path / "keys/rtc.key_secret").stat().st_mode & 0o777 == 0o600
    assert own_keys(tmp_path / "keys/rtc.key_secret")[1] not in files["rtc.key"]
    refusal = fps("keygen", "keys/new", "keys/rtc", cwd=tmp_path, status=1).stderr
    assert "rtc.key_secret exists already" in refusal
    assert files == {path.name: path.read_bytes() for path in (tmp_path / "keys").iterdir()}


@pytest.mark.parametrize("module", ["send", "receive"])
def test_only_loopback_goes_without_keys(module, cam, tmp_path):
    """CONF opens no socket, so none of these is reached."""
    assert problems(module, {}) == ""
    for host in ("127.0.0.2", "localhost", "::1", "[::1]"):
        assert problems(module, {"host": host}) == ""
    for host in ("*", "0.0.0.0", "::", "192.0.2.1", "rtc", "127.0.0.1.example", "0", "127.1"):
        assert "needs secretkey and peerkey" in problems(module, {"host": host})
    for host in ("", "rtc:5560", "tcp://rtc", "127.0.0.1:1;192.0.2.1", "::1%lo:1;192.0.2.1"):
        assert "neither an IP address nor a host's name" in problems(module, {"host": host})
    assert problems(module, {"host": "192.0.2.1", **keyed(tmp_path, "a", "b")}) == ""


@pytest.mark.parametrize("module", ["send", "receive"])
def test_wrong_key_files_are_named(module, cam, tmp_path):
    good = keyed(tmp_path, "a", "b")
    (tmp_path / "bad.key").write_text('public-key = "short"')
    (loose := tmp_path / "loose").write_bytes(good["secretkey"].read_bytes())
    loose.chmod(0o640)
    for change, cause in (
        ({"peerkey": ""}, "go together"),
        ({"secretkey": ""}, "go together"),
        ({"secretkey": good["peerkey"]}, "holds no secret key"),
        ({"peerkey": good["secretkey"]}, "holds a secret key"),
        ({"peerkey": tmp_path / "bad.key"}, "is not a key file"),
        ({"peerkey": tmp_path / "absent"}, "no"),
        ({"secretkey": loose}, "chmod 600"),
    ):
        assert cause in problems(module, good | change)


def test_each_side_must_know_the_other(cam, tmp_path, folder):
    port, known, own = free_port(), tmp_path / "known", keyed(tmp_path, "rtc", "desk")
    known.mkdir()
    shutil.copy(own["peerkey"], known)
    write(cam, 1)
    sender = sending(port, **own | {"peerkey": known})
    for name, keys, cause, cause_at_sender in (
        ("bare", {}, "keys", None),
        ("misled", keyed(tmp_path, "desk", "other"), "peerkey is not", "not this sender's"),
        ("far", keyed(tmp_path, "guest", "rtc"), "does not know this side's", f"not in {known}"),
    ):
        receiver = receiving(port, name, **keys)
        until(lambda receiver=receiver: receiver["status.link"] == "refused")
        assert cause in receiver.processinfo.message
        until(lambda cause=cause_at_sender: not cause or cause in sender.log())
        if name != "far":
            receiver.run_stop()
    assert (sender["status.sent"], fpsframe.stream_names()) == (0, ["cam"])

    shutil.copy(tmp_path / "guest.key", known)
    await_mirror(cam)
    shared = b"".join(path.read_bytes() for path in folder.iterdir() if path.is_file())
    assert not any(own_keys(file)[1] in shared for file in tmp_path.glob("*.key_secret"))


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (pickle.dumps({"shape": (2, 3)}), "not in fpsframe's format"),
        (head(version=2), "version 2"),
        (head()[:-1], "wrong length"),
        (head() + bytes(100), "wrong length"),
        (head(datatype=99), "unknown datatype"),
        (head(x=-3, y=-2), "no frame can have"),
        (head(x=6, y=0, z=1), "no frame can have"),
        (head(x=2**62, y=2**62), "12 bytes for"),
        (head(cnt0=-1), "below zero"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_header_is_refused_with_its_fault(message, cause):
    with pytest.raises(BadInput, match=cause):
        wire.read_frame(message, memoryview(PIXELS))


@given(st.integers(0, len(head())), st.binary(min_size=1, max_size=9))
def test_a_damaged_header_is_refused_or_describes_its_pixels(place, damage):
    message = head()[:place] + damage + head()[place + len(damage) :]
    try:
        form = wire.read_frame(message, memoryview(PIXELS)).form
    except BadInput:
        return
    assert np.frombuffer(PIXELS, form.dtype).reshape(form.shape).nbytes == form.nbytes


def test_a_receiver_refuses_wrong_messages_and_goes_on():
    with zmq.Context() as context, context.socket(zmq.ROUTER) as mock:
        mock.linger, mock.rcvtimeo = 0, 20_000
        receiver = receiving(mock.bind_to_random_port("tcp://127.0.0.1"), timeout=0.5)
        routes = set()

        def answer_next_call(*parts):
            while (request := mock.recv_multipart())[0] in routes:
                pass
            assert request[1] == b"FPSF-MIR" + struct.pack("<4q", 1, 0, 4, 0)
            routes.add(request[0])
            mock.send_multipart([request[0], *parts])

        for parts, cause in (
            ([head(version=2), PIXELS], "version 2 of the format, and this side has 1"),
            ([head(), PIXELS, PIXELS], "more than two parts"),
        ):
            answer_next_call(*parts)
            until(lambda cause=cause: cause in receiver.processinfo.message)
        assert (receiver["status.refused"], fpsframe.stream_names()) == (2, [])
        answer_next_call(head(), PIXELS)
        until(lambda: receiver["status.received"])
    mirror = Stream("far")
    assert mirror.read().tolist() == [[0, 1, 2], [3, 4, 5]]
    assert (mirror.cnt0, mirror.atime_ns, mirror.writetime_ns) == (8, 11, 12)


def test_a_receiver_hangs_up_on_a_message_over_the_limit_before_it_comes():
    greeting = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0")
    ready = b"\x05READY\x0bSocket-Type\0\0\0\x06ROUTER"
    length = b"\x02" + (wire.MOST_FRAME_BYTES + 2**10).to_bytes(8, "big")
    with socket.create_server(("127.0.0.1", 0)) as mock:
        receiver = receiving(mock.getsockname()[1], timeout=0.5)
        with mock.accept()[0] as call:
            call.settimeout(20)
            call.sendall(greeting + bytes([4, len(ready)]) + ready)
            heard = b""
            while b"FPSF-MIR" not in heard:
                heard += call.recv(999)
            call.sendall(length)
            with suppress(ConnectionResetError):
                while call.recv(999):
                    pass
    until(lambda: "lost 127.0.0.1" in receiver.log())


def test_a_sender_refuses_wrong_requests_and_frames_over_the_limit(cam, folder):
    sender = sending(port := free_port(), host="::1")
    with zmq.Context() as context, context.socket(zmq.DEALER) as mock:
        mock.linger, mock.rcvtimeo, mock.ipv6 = 0, 20_000, True
        mock.connect(f"tcp://[::1]:{port}")
        for parts in ([b"hello"], [wire.request(0, 10**6, 0)], [wire.request(0, 1, 0)] * 2):
            mock.send_multipart(parts)
            assert mock.recv_multipart() == [wire.BEAT]
        assert (sender["status.refused"], sender["status.receivers"]) == (3, 0)
        mock.send(wire.request(0, 1, 0))
        assert mock.recv_multipart()[1] == bytes(cam.read())

    header = new_header(wire.MOST_FRAME_BYTES + 1, "uint8")
    with (folder / "huge.im.shm").open("wb") as sparse:
        sparse.write(header)
        sparse.truncate(layout.sections(header).end)
    assert "over a link's limit of 536,870,912" in problems("send", {"sname_in": "huge"})


def test_without_pyzmq_only_links_are_refused(cam, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['zmq'] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert {"send", "receive", "mvm"} <= set(fps("modules").stdout.split())
    fps("create", "give", "send", "sname_in=cam")
    fps("create", "get", "receive", "sname_out=far")
    for words in (["runstart", "give"], ["runstart", "get"], ["keygen", tmp_path / "a"]):
        assert "fpsframe[cluster]" in fps(*words, status=1).stderr
