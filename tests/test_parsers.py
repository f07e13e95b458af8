"""Properties of our own parsers: any input is read rightly, or refused by name.

The stream header's and the script language's are with their other tests.
"""

import json
import struct

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from support import EXAMPLES

from fpsframe import FPS, FpsError
from fpsframe.cli import main
from fpsframe.parameters.param import Param

ANYTHING = st.sampled_from(
    [None, True, -1, 2**70, 0.5, float("nan"), "", "x", "ONOFF", [], [1], {}]
)
KEYS = ["gain", "sname_in", "procinfo.wait", "procinfo.triggermode", "procinfo.after"]


@pytest.fixture
def plain(cam):
    return FPS.create("plain", EXAMPLES / "scale.py", {"sname_in": "cam", "sname_out": "out"})


def survives_every_look(name):
    for words in (["list"], ["ps"], ["show", name, "-a"], ["set", f"{name}.gain", "2"]):
        result = CliRunner().invoke(main, words)
        assert isinstance(result.exception, SystemExit | None), words
        assert words[0] not in ("list", "ps") or "plain" in result.stdout


@settings(max_examples=200)
@given(st.sampled_from(KEYS), st.sampled_from(Param._fields), ANYTHING)
def test_a_block_with_any_declaration(plain, folder, key, field, value):
    raw = (folder / "plain.fpsf").read_bytes()
    [length] = struct.unpack_from("Q", raw, 16)
    schema = json.loads(raw[24 : 24 + length])
    schema["params"][key][field] = value
    text = json.dumps(schema, separators=(",", ":")).encode().ljust(length)
    (folder / "bad.fpsf").unlink(missing_ok=True)
    (folder / "bad.fpsf").write_bytes(raw[:24] + text + raw[24 + length :])
    survives_every_look("bad")
    FPS("plain").check()


@settings(max_examples=100)
@given(
    st.integers(0, 4), ANYTHING | st.lists(ANYTHING | st.lists(ANYTHING, max_size=2), max_size=5)
)
def test_a_block_with_any_state(plain, folder, index, value):
    (folder / "bad.fpsf").unlink(missing_ok=True)
    (folder / "bad.fpsf").write_bytes((folder / "plain.fpsf").read_bytes())
    block = FPS("bad")._instance.block
    data, size = block.copies.read()[1], block.schema.numbers.size
    rest = json.loads(data[size:])
    rest[index] = value
    block.copies.commit(data[:size] + json.dumps(rest).encode())
    survives_every_look("bad")


@settings(max_examples=100)
@given(st.dictionaries(st.integers(2, 40), st.sampled_from([-(2**63), -1, 7, 2**31, 2**63 - 1])))
def test_a_record_with_any_fields(plain, folder, words):
    from fpsframe.processinfo.record import Record

    Record.claim(folder / "plain.fpsf-run", 0)
    with open(folder / "plain.fpsf-run", "r+b") as file:
        for index, value in words.items():
            file.seek(8 * index)
            file.write(struct.pack("q", value))
    try:
        survives_every_look("plain")
    finally:
        (folder / "plain.fpsf-run").unlink()


@given(
    gain=st.floats(0, 100),
    name=st.from_regex(r"[a-z][a-z #=\"']{0,9}[a-z]", fullmatch=True),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n", "\n# note\n"]),
    gap=st.sampled_from([" ", "\t", "   "]),
    case=st.sampled_from([str, str.upper, str.lower]),
    mark=st.sampled_from(["", "\ufeff"]),
)
def test_a_milk_file_gives_its_values_however_it_is_typed(
    plain, tmp_path, gain, name, ending, gap, case, mark
):
    lines = [("p.gain", "FLOAT64", repr(gain)), ("p.sname_out", "STREAMNAME", name)]
    text = "".join(gap.join([case(key), case(kind), value]) + ending for key, kind, value in lines)
    (tmp_path / "a.fps").write_text(mark + text, newline="")
    assert plain.load(tmp_path / "a.fps") == []
    assert (plain["gain"], plain["sname_out"]) == (gain, name)
    for file in ("b.fps", "b.toml"):
        values = plain.as_dict()
        plain.save(tmp_path / file)
        plain.update({"gain": 0.5, "sname_out": "other"})
        plain.load(tmp_path / file)
        assert plain.as_dict() == values


WORDS = st.sampled_from(
    ["p.gain", "p.bias", "q.gain", "p.", "FLOAT64", "ONOFF", "3", "1e999", "nan", "#", "\n", "\n"]
)


@settings(max_examples=200)
@given(st.lists(WORDS.map(str.encode) | st.binary(max_size=3), max_size=9))
def test_any_milk_file_loads_whole_or_changes_nothing(plain, tmp_path, words):
    plain.update({"gain": 1, "bias": 0})
    before = plain.as_dict()
    (tmp_path / "a.fps").write_bytes(b"p.sname_out STREAMNAME out\n" + b" ".join(words))
    try:
        plain.load(tmp_path / "a.fps")
    except FpsError:
        assert plain.as_dict() == before
    else:
        assert plain["gain"] == 1 or b"p.gain" in words
