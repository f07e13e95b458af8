"""The cache of compiled code."""

import numpy as np
from support import fps, python

from fpsframe import Stream, call

CALLER = """
from callee import compiled, inner
@compiled
def outer(): return inner()
"""
CALLEE = "from fpsframe import compiled\n@compiled\ndef inner(): return {}\n"
USE = """
    sys.path.append(sys.argv[1])
    sys.dont_write_bytecode = True
    from caller import outer
    print(outer(), sum(outer.stats.cache_hits.values()))
"""


def test_editing_a_callee_in_another_file_recompiles_its_caller(tmp_path):
    def result_and_cache_hits():
        with python(USE, tmp_path) as process:
            return process.stdout.read().split()

    (tmp_path / "caller.py").write_text(CALLER)
    for value in ("1", "2"):
        (tmp_path / "callee.py").write_text(CALLEE.format(value))
        assert result_and_cache_hits() == [value, "0"]
        assert result_and_cache_hits() == [value, "1"]
    cached = list(tmp_path.glob("__pycache__/*.nbc"))
    assert len(cached) == 2
    for file in cached:
        file.write_bytes(file.read_bytes()[:100])
    assert result_and_cache_hits() == ["2", "0"]


def test_new_data_or_code_in_a_module_file_is_never_served_from_the_cache(module_file, tmp_path):
    text = """
        FLAT = np.load({flat!r})
        module = Module("", {{"cam": param.input_stream(""), "out": param.output_stream("")}})

        @compiled
        def step(p, out):
            out[0] = FLAT[0] * {factor}

        module.run(lambda run: Step(step, run.output("out", 1)))
    """
    Stream.create("cam", 1)
    values, flat = {"cam": "cam", "out": "out"}, tmp_path / "flat.npy"
    file = module_file(text.format(flat=str(flat), factor=1))
    for level in (2, 5):
        np.save(flat, [level])
        fps("call", file, "cam=cam", "out=out")
        assert Stream("out").read() == level
    for factor in (1, 7):
        call(module_file(text.format(flat=str(flat), factor=factor)), values)
        assert Stream("out").read() == 5 * factor
