"""CUDA sources that ship with a package, compiled when first needed."""

import functools
import posixpath
import re
from importlib import resources
from typing import Any

_C_TYPES = {
    **{f"int{bits}": kind for bits, kind in ((8, "signed char"), (16, "short"), (32, "int"))},
    **{
        f"uint{bits}": f"unsigned {kind}"
        for bits, kind in ((8, "char"), (16, "short"), (32, "int"))
    },
    "int64": "long long",
    "uint64": "unsigned long long",
    "float32": "float",
    "float64": "double",
}


def c_type(dtype: Any) -> str:
    return _C_TYPES[dtype.name]


def program(package: str, file: str, /, **constants: object) -> Any:
    """A `cupy.RawModule` in which each constant is a macro, named in upper case."""
    import cupy

    macros = "".join(f"#define {name.upper()} {value}\n" for name, value in constants.items())
    return cupy.RawModule(code=macros + _source(package, file), options=("--std=c++17",))


@functools.cache
def _source(package: str, file: str) -> str:
    """With what it includes pasted in, since CuPy's cache would not notice a change there."""

    def included(found: re.Match[str]) -> str:
        return _source(package, posixpath.join(posixpath.dirname(file), found[1]))

    text = (resources.files(package) / file).read_text()
    return re.sub(r'^#include "(.+)"$', included, text, flags=re.MULTILINE)
