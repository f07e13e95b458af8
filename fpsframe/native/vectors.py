"""numba's type for `lanes`, and the pieces of LLVM code from which its operations are made."""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import models, register_model

LANES = 16
_FEATURES = config.CPU_FEATURES
_FEATURES = binding.get_host_cpu_features().flatten() if _FEATURES is None else _FEATURES
REGISTER = LANES if "+avx512f" in _FEATURES else LANES // 2


def vector(element: Any, width: int = LANES) -> Any:
    return ir.VectorType(element, width)


INT = ir.IntType(32)
FLOATS, WORDS = vector(ir.FloatType()), vector(INT)


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__(name=f"Lanes{width}")
        self.width = width


all_lanes, one_register = LanesType(LANES), LanesType(REGISTER)
register_model(LanesType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, vector(ir.FloatType(), kind.width))
)


def call_llvm(builder: Any, name: str, result: Any, args: list[Any], **flags: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, **flags)


def picked(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    order = list(lanes)
    return builder.shuffle_vector(first, second, vector(INT, len(order))(order))


def splat(builder: Any, value: Any, width: int = LANES) -> Any:
    first = builder.insert_element(vector(value.type, width)(None), value, INT(0))
    return picked(builder, first, first, [0] * width)


def _as_lanes(context: Any, builder: Any, width: int, kind: Any, value: Any) -> Any:
    if isinstance(kind, LanesType):
        return picked(builder, value, value, range(width))
    return splat(builder, context.cast(builder, value, kind, types.float32), width)


def narrowest(*kinds: Any) -> Any:
    """Sixteen lanes that meet a register give only their first."""
    return one_register if one_register in kinds else all_lanes


def lanewise(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Code for `operation(builder, *lanes)`, where any argument may be a number."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(signature.args, args, strict=True)
        width = narrowest(signature.return_type, *signature.args).width
        return operation(builder, *(_as_lanes(context, builder, width, *pair) for pair in pairs))

    return emit


def address_of(
    context: Any, builder: Any, array: Any, value: Any, index: Any, width: int = LANES
) -> Any:
    element = builder.gep(context.make_array(array)(context, builder, value).data, [index])
    return builder.bitcast(element, vector(context.get_data_type(array.dtype), width).as_pointer())
