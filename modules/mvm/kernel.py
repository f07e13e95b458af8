"""`MVM`: the module's formula on plain arrays."""

import ctypes
import math
from collections.abc import Callable
from ctypes import c_int64
from typing import TYPE_CHECKING, Any, Self

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fpsframe.errors import BadInput, Refused
from fpsframe.gpu.arrays import on_host, to_host
from fpsframe.native.bound import invoke
from fpsframe.native.compiler import compiled, specialised
from fpsframe.native.memory import pointer, viewer
from fpsframe.native.shortcut import no_shortcut, shortcut

from ..finite import all_finite, copy_and_check
from .cpu import CpuProduct
from .geometry import EXPAND, EXTRACT, GPU_PATHS, PRECISIONS, Geometry
from .matrix import reduce_modes
from .product import local_product

if TYPE_CHECKING:
    from fpsframe.ranks.hiring import Ranks

    from .gpu import GpuProduct
    from .ranks import RanksProduct


class _Plan(ctypes.Structure):
    """Sizes, and the addresses of arrays that an `MVM` owns. What is absent is at 0."""

    _fields_ = tuple(
        (name, c_int64)
        for name in (
            *("multiply", "x", "source", "y", "column_count", "columns", "row_count", "rows"),
            *("row_scales", "inverse_norms", "refin", "refout", "y_is_output"),
        )
    )


_plan_at = viewer(_Plan)
_FLOAT32 = np.dtype(np.float32)


def working_dtype(dtype: Any) -> type[np.floating[Any]]:
    """The float that holds such inputs exactly, so that a reference cancels without loss."""
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


class MVM:
    """`out = (M (x / intot - refin) + refout) / norm`, with M the modes flattened to rows.

    modes: (N, y, x) or (N, pixels). `axmode` 0 extracts N values from an image, as shape (1, N);
        1 expands N values into a plane, with the transposed matrix. `refout` sets the shape.
    mask: pixels where it is 0 take no part.
    modenorm: `norm` is each row's sum of squares, and an all-zero row gives 0; otherwise it is 1.
    refin, refout: contiguous float64 arrays are used in place, so changes to them apply.
    precision: "float16" halves the memory that is read, and rounds the matrix to 11 bits.
    gpu_path: "resident" keeps a kernel waiting on the card, which is faster but holds up other
        work there; "auto" does so while no other process uses the card.
    ranks: a module's `run.ranks`, which then share the rows that are left after masking.

    Call it from one thread at a time.
    """

    def __init__(
        self,
        modes: ArrayLike,
        gpu: int | None = None,
        *,
        axmode: int = EXTRACT,
        mask: ArrayLike | None = None,
        refin: ArrayLike | None = None,
        refout: ArrayLike | None = None,
        modenorm: bool = False,
        precision: str = "float32",
        threads: int = 1,
        gpu_path: str = "graph",
        ranks: "Ranks | None" = None,
    ) -> None:
        named = {"modes": modes, "mask": mask, "refin": refin, "refout": refout}
        arrays = {name: to_host(value) for name, value in named.items() if value is not None}
        self._geometry = geometry = Geometry(arrays["modes"].shape, axmode)
        if reasons := _objections(geometry, arrays, precision, gpu_path):
            raise BadInput("cannot prepare the MVM", reasons)
        self.output_shape = geometry.output_shape(None if refout is None else np.shape(refout))
        matrix = reduce_modes(arrays["modes"], geometry, arrays.get("mask"), modenorm, precision)

        self.columns = matrix.columns  # the input of each of the product's
        self.product: CpuProduct | GpuProduct | RanksProduct
        if ranks is None:
            self.product = local_product(matrix.weights, gpu, gpu_path, threads)
        else:
            from . import ranks as on_ranks

            self.product = on_ranks.RanksProduct(ranks, matrix.weights, gpu, gpu_path, threads)
        self._planned: dict[str, NDArray[Any]] = {
            "x": self.product.x,
            "y": self.product.y,
            **{name: value for name, value in matrix._asdict().items() if name != "weights"},
            **{
                name: np.ascontiguousarray(arrays[name], np.float64)
                for name in ("refin", "refout")
                if name in arrays
            },
        }
        if hasattr(self.product, "source"):
            self._planned["source"] = self.product.source
        is_scaled = modenorm or precision == "float16"
        self._plan = _Plan(
            multiply=self.product.multiply.address,
            column_count=len(matrix.columns),
            row_count=len(matrix.rows),
            y_is_output=len(matrix.rows) == geometry.outputs and not is_scaled and refout is None,
            **{name: array.ctypes.data for name, array in self._planned.items()},
        )
        self.plan = ctypes.addressof(self._plan)  # for `apply` in compiled code
        self._accepted_dtype: object = None
        self._accepted_shape: tuple[int, ...] = ()
        self._shortcut: Callable[[Any], Any] = no_shortcut
        self.product.multiply()

    @property
    def path(self) -> str:
        """Where the product runs now: cpu, graph or resident."""
        return self.product.path

    def __call__(self, x: ArrayLike, intot: float = 1.0) -> NDArray[np.float32]:
        """The output; all NaN if any of it is not finite, or if `intot` is not positive."""
        out: NDArray[np.float32] | None = self._shortcut(x) if intot == 1.0 else None
        return self._for_any(x, intot) if out is None else out

    def _for_any(self, x: ArrayLike, intot: float) -> NDArray[np.float32]:
        x = np.asarray(x, order="C") if type(x) is np.ndarray else to_host(x)
        if x.dtype is not self._accepted_dtype or x.shape != self._accepted_shape:
            x = self._checked(x)
        out = np.empty(self.output_shape, _FLOAT32)
        if not self._apply(self.plan, x, intot, out):
            out.fill(np.nan)
        return out

    def _checked(self, x: NDArray[Any]) -> NDArray[Any]:
        if not self.plan:
            raise Refused("this MVM is closed")
        if reason := _not_real(x) or self._geometry.input_misfit(x.shape):
            raise BadInput(f"the input's {reason}")
        x = on_host(x, "the input")
        if x.dtype is not self._accepted_dtype or x.shape != self._accepted_shape:
            out = np.empty(self.output_shape, _FLOAT32)
            self._apply = specialised(apply, self.plan, x, 1.0, out)
            if isinstance(self.product, CpuProduct):
                fixed = (self.plan, np.empty(0, x.dtype), x.size, out.size)
                self._shortcut = shortcut(_apply_at, fixed, x, [out])
        self._accepted_dtype, self._accepted_shape = x.dtype, x.shape
        return x

    def close(self) -> None:
        """Give back threads or the card now, rather than when this is collected."""
        self.plan, self._accepted_dtype, self._shortcut = 0, None, no_shortcut
        self.product.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _not_real(array: NDArray[Any]) -> str | None:
    return None if array.dtype.kind in "biuf" else f"dtype {array.dtype} is not real"


def _objections(
    geometry: Geometry, arrays: dict[str, NDArray[Any]], precision: str, gpu_path: str
) -> list[str]:
    choices: dict[str, tuple[object, tuple[object, ...]]] = {
        "axmode": (geometry.axmode, (EXTRACT, EXPAND)),
        "precision": (precision, PRECISIONS),
        "gpu_path": (gpu_path, GPU_PATHS),
    }
    reasons = [
        f"{name}: {value!r} is none of {allowed}"
        for name, (value, allowed) in choices.items()
        if value not in allowed
    ]
    misfits = geometry.misfits({name: array.shape for name, array in arrays.items()})
    for name, array in arrays.items():
        reasons += [f"{name}: {why}" for why in (_not_real(array), misfits.get(name)) if why]
    return reasons


@compiled
def _floats(address: int, count: int) -> Any:
    return numba.carray(pointer(address), count, np.float32)


@compiled
def _doubles(address: int, count: int) -> Any:
    return numba.carray(pointer(address), count, np.float64)


@compiled
def _indices(address: int, count: int) -> Any:
    return numba.carray(pointer(address), count, np.uint32)


@compiled
def _gather(plan: _Plan, frame: Any, intot: float) -> None:
    """The reference is subtracted before the product and in float64, where it cancels cleanly."""
    x, columns = _floats(plan.x, plan.column_count), _indices(plan.columns, plan.column_count)
    refin, gain = _doubles(plan.refin, frame.size), 1 / intot
    # Five loops, so that each is compiled to plain vector code.
    if x.size == frame.size and intot == 1 and not plan.refin:
        for i in range(x.size):
            x[i] = frame[i]
    elif plan.refin and x.size == frame.size:
        for i in range(x.size):
            x[i] = frame[i] * gain - refin[i]
    elif plan.refin:
        for i in range(x.size):
            x[i] = frame[columns[i]] * gain - refin[columns[i]]
    elif x.size == frame.size:
        for i in range(x.size):
            x[i] = frame[i] * gain
    else:
        for i in range(x.size):
            x[i] = frame[columns[i]] * gain


@compiled
def _lend(plan: _Plan, frame: Any, intot: float) -> bool:
    """Point the product at the frame itself if that is x already, and say whether it is."""
    is_whole = isinstance(frame[0], np.float32) and frame.size == plan.column_count
    is_x = is_whole and intot == 1 and not plan.refin
    source = numba.carray(pointer(plan.source), 1, np.int64)
    source[0] = np.int64(frame.ctypes.data) if is_x else plan.x
    return is_x


@compiled
def _scatter(plan: _Plan, out: Any) -> bool:
    y, rows = _floats(plan.y, plan.row_count), _indices(plan.rows, plan.row_count)
    scales = _doubles(plan.row_scales, y.size)
    inverse_norms, refout = _doubles(plan.inverse_norms, out.size), _doubles(plan.refout, out.size)
    if plan.y_is_output:
        return copy_and_check(y, out)
    if y.size == out.size:
        for k in range(out.size):
            out[k] = (y[k] * scales[k] + (refout[k] if plan.refout else 0)) * inverse_norms[k]
    else:
        for k in range(out.size):
            out[k] = refout[k] * inverse_norms[k] if plan.refout else 0
        for row, k in enumerate(rows):
            out[k] = (y[row] * scales[row] + (refout[k] if plan.refout else 0)) * inverse_norms[k]
    return all_finite(out)


@compiled
def conclude(plan_address: int, out: NDArray[np.float32]) -> bool:
    """As `apply`, once the product's y has been filled by other means."""
    return _scatter(_plan_at(plan_address), out)


@compiled
def apply(plan_address: int, frame: NDArray[Any], intot: float, out: NDArray[np.float32]) -> bool:
    """Fill `out` from a contiguous frame of the right size, and say whether it can be used."""
    if not 0 < intot < math.inf:
        return False
    plan = _plan_at(plan_address)
    pixels = numba.carray(pointer(frame.ctypes.data), frame.size, frame.dtype)
    if not (plan.source and _lend(plan, pixels, intot)):
        _gather(plan, pixels, intot)
    invoke(plan.multiply)
    return _scatter(plan, _floats(out.ctypes.data, out.size))


@compiled
def _apply_at(plan_address: int, like: Any, inputs: int, outputs: int, places: Any) -> None:
    out = _floats(places[1], outputs)
    if not apply(plan_address, numba.carray(pointer(places[0]), inputs, like.dtype), 1.0, out):
        out[:] = np.nan
