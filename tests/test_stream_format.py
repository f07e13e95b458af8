"""Streams against files that the real ImageStreamIO library wrote."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fpsframe
from fpsframe import BadFile, FpsError, Refused, Stream
from fpsframe.streams import layout


def samples(data, wanted):
    streams = json.loads((data / "imagestreamio/expected.json").read_text())["streams"]
    chosen = {path: facts for path, facts in streams.items() if wanted(facts["version"])}
    assert len(chosen) >= 12
    return [(data / "imagestreamio" / path, facts) for path, facts in chosen.items()]


def ruled_frame(facts, n):
    z, y, x = np.indices((1, 1, *facts["shape"])[-3:])
    value = x + 16 * y + 256 * z + 1024 * np.reshape(n, (-1, 1, 1))
    if facts["dtype"] in ("uint8", "int8"):
        value %= 128
    value = value - 1j * value if "complex" in facts["dtype"] else value
    return value.reshape(facts["shape"]).astype(facts["dtype"])


def expected_pixels(facts):
    if facts["pixel_rule"] in ("frame", "rolling"):
        return ruled_frame(facts, facts.get("cntarray", facts["cnt0"]))
    return eval(facts["pixel_rule"], {"arange": np.arange})


def test_every_2_00_sample_reads_as_expected(data, folder):
    for path, facts in samples(data, lambda version: version == "2.00"):
        shutil.copyfile(path, folder / "s.im.shm")
        with Stream("s") as stream:
            assert (list(stream.shape), stream.dtype) == (facts["shape"], facts["dtype"]), path
            assert (stream.cnt0, stream.cnt1) == (facts["cnt0"], facts["cnt1"])
            assert list(divmod(stream.writetime_ns, 10**9)) == facts["writetime"]
            np.testing.assert_array_equal(stream.read(), expected_pixels(facts))
            keywords = stream.keywords
            assert [(name, keywords[name], keywords.comment(name)) for name in keywords] == [
                (word["name"], word["value"], word["comment"]) for word in facts["keywords"]
            ]
            assert stream.slice_counts == facts.get("cntarray", [])
            for n in facts.get("cb_frames", []):
                np.testing.assert_array_equal(stream.past(n), ruled_frame(facts, n))
            if "offsets" in facts:
                assert [s.value for s in stream.semaphores] == [facts["sem_value"]] * facts["sem"]
                _, found = layout.parse(path.read_bytes(), facts["file_size"], "")
                theirs = [facts["offsets"][name] for name in ("data", "kw", "streamproctrace")]
                assert [found.pixels, found.keywords, found.trace] == theirs
        (folder / "s.im.shm").unlink()


def without_what_varies(raw):
    """Times, PIDs, the inode, and what we fill in but the bare library does not."""
    header, at = layout.parse(raw, len(raw), "")
    kept = bytearray(raw)
    for start, end in [
        (layout.Header.creationtime_s.offset, layout.Header.shared.offset),
        (layout.Header.inode.offset, layout.Header.location.offset),
        (at.semlog + 8, at.reader_pids),
        (at.writer_pids, at.writer_pids + 4 * header.sem),
        (at.trace, at.trace + 64),
        (at.slice_writetimes, at.slice_counts),
    ]:
        kept[start:end] = bytes(end - start)
    return kept


def test_our_files_equal_the_librarys_byte_for_byte(data):
    for path, facts in samples(data, lambda version: version == "2.00"):
        if path.parent.name != "v2.00" or facts["keywords"]:
            continue
        rolling = facts["pixel_rule"] == "rolling"
        stream = Stream.create(
            facts["name"],
            facts["shape"],
            facts["dtype"],
            keyword_slots=facts["NBkw"],
            semaphores=facts["sem"],
            history=facts["CBsize"],
            rolling=rolling,
        )
        for n in range(1, facts["cnt0"] + 1):
            frame = ruled_frame(facts, n)
            atime_ns = (1700000000 + n) * 10**9 + 1000 * n
            stream.write(frame[n % len(frame)] if rolling else frame, atime_ns=atime_ns)
        ours, theirs = stream.path.read_bytes(), path.read_bytes()
        assert without_what_varies(ours) == without_what_varies(theirs), path


def test_keyword_records_equal_the_librarys(data):
    theirs = (data / "imagestreamio/v2.00/f32_kw.im.shm").read_bytes()
    keywords = {
        "NDR": (-1234567890123, "an integer"),
        "EXPTIME": (0.00125, "exposure [s]"),
        "DETECTOR": ("ocam2k", "a string"),
    }
    ours = Stream.create("k", (8, 12), keywords=keywords, keyword_slots=6).path.read_bytes()
    assert ours[768 : 768 + 3 * 128] == theirs[768 : 768 + 3 * 128]


@pytest.mark.parametrize("build", ["v2.00-dao", "v2.00-writehistory"])
def test_the_larger_headers_can_be_written(data, folder, build):
    shutil.copyfile(data / "imagestreamio" / build / "u16_cbuf.im.shm", folder / "s.im.shm")
    reader, frame = Stream("s"), np.arange(15, dtype=np.uint16).reshape(3, 5)
    Stream("s").write(frame)
    np.testing.assert_array_equal(reader.wait(5), frame)
    np.testing.assert_array_equal(reader.past(7), frame)


def test_old_versions_are_refused_by_name(data, folder):
    for path, facts in samples(data, lambda version: version != "2.00"):
        shutil.copyfile(path, folder / "s.im.shm")
        with pytest.raises(BadFile, match=f"version {facts['version']}"):
            Stream("s")


def test_the_version_is_a_setting(monkeypatch):
    assert Stream.create("a", 3).path.read_bytes().startswith(b"2.00\0")
    monkeypatch.setenv("FPSFRAME_STREAM_VERSION", "2.01")
    assert Stream.create("a", data=[1.5]).path.read_bytes().startswith(b"2.01\0")
    assert Stream("a").read() == [1.5]
    with pytest.raises(FpsError, match=r"version 3\.00"):
        Stream.create("a", 3, version="3.00")


def test_a_gpu_stream_is_listed_but_its_pixels_are_refused(folder):
    raw = Stream.create("g", 16).path.read_bytes()
    (folder / "g.im.shm").write_bytes(raw[:240] + b"\x01" + raw[241:384] + raw[384 + 64 :])
    assert fpsframe.stream_info("g").gpu == 1
    with pytest.raises(Refused, match="GPU 1"):
        Stream("g")


@given(st.integers(0, 1700), st.dictionaries(st.integers(0, 319), st.integers(0, 255), max_size=3))
def test_a_damaged_file_opens_safely_or_is_refused(folder, cut, changes):
    good = Stream.create("good", data=np.ones((3, 5), np.uint16), keyword_slots=1, history=2)
    raw = bytearray(good.path.read_bytes())
    for offset, byte in changes.items():
        raw[offset] = byte
    (folder / "bad.im.shm").unlink(missing_ok=True)
    (folder / "bad.im.shm").write_bytes(raw if changes else raw[:cut])
    try:
        stream = Stream("bad")
    except FpsError as error:
        assert "bad.im.shm" in str(error)  # noqa: PT017
    else:
        assert changes
        stream.write(np.full(stream.shape, 7))
        assert (stream.read() == 7).all()
