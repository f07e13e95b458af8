"""The RUN of `pinv` and `pca`.

All the work is done in the set-up: a long job is then `starting` and not `stalled`, a failure
changes no stream, and the result is there when the start returns.
"""

from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

from fpsframe import Run, Step

from .components import pca
from .inverse import pinv

Array = NDArray[Any]
Results = Mapping[str, Array | None]  # by the suffix of their names


def once(run: Run, work: Callable[..., Results], keys: Mapping[str, str]) -> Step:
    arrays = (run.read(key) if run[key] else None for key in keys.values())
    for suffix, array in work(run, *arrays).items():
        if array is not None:
            run.constant("sname_out", suffix, array)
    return Step(lambda p: None)


def invert(run: Run, matrix: Array, mask: Array | None, modemask: Array | None) -> Results:
    result = pinv(
        matrix,
        run["svdlim"],
        run["maxmodes"],
        method=run["method"],
        mask=mask,
        modemask=modemask,
        details=run["details"],
        gpu=run.gpu,
        progress=run.progress,
    )
    values = result.singular_values
    condition = values[0] / values[result.kept - 1]
    run.report("status.condition", float(condition))
    _report(run, result.kept, result.method, f" of {len(values)}, condition {condition:.3g}")
    return {
        "": result.inverse,
        "_sv": values[None],  # a row, since TIFF holds no vectors
        "_planevec": result.plane_vectors,
        "_pixelvec": result.pixel_vectors,
        "_check": result.check,
    }


def analyse(run: Run, frames: Array, mask: Array | None) -> Results:
    result = pca(
        frames,
        run["nmodes"],
        submean=run["submean"],
        method=run["method"],
        mask=mask,
        gpu=run.gpu,
        progress=run.progress,
    )
    run.report("status.explained", result.explained)
    _report(run, len(result.modes), result.method, f", {result.explained:.2%} of the variance")
    return {
        "": result.modes,
        "_coeff": result.coefficients,
        "_var": result.variances[None],
        "_residual": result.residual,
        "_mean": result.mean,
    }


def _report(run: Run, kept: int, method: str, more: str) -> None:
    run.report("status.kept", kept)
    run.report("status.method", method)
    why = "" if method == run["method"] else "; by svd, since gram cannot resolve the weakest"
    run.say(summary := f"modes kept: {kept}{more}{why}")
    run.at_end(lambda: summary)
