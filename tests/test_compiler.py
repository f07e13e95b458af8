"""The cache of compiled code."""

from support import python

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
