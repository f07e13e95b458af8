"""Compiling the correlators' GPU kernels, with the constants that the CPU uses."""

from typing import Any

from fpsframe.gpu.programs import c_type, program

from . import peaks, status

_SHARED = {
    name: value
    for module in (status, peaks)
    for name, value in vars(module).items()
    if name.isupper() and isinstance(value, int | float)
}


def correlation_program(package: str, file: str, dtype: Any, **constants: object) -> Any:
    return program(package, file, pixel=c_type(dtype), **_SHARED, **constants)
