"""The `coeff2map` module: mvm's expanding product, under the names of its own job."""

from typing import TYPE_CHECKING

from fpsframe import Module, param

from ..mvm.geometry import EXPAND
from ..mvm.keys import MODES
from ..mvm.module import PRODUCT, check_product

if TYPE_CHECKING:
    from fpsframe import Conf, Run, Step

module = Module(
    "Turn coefficients into a map: out = coefficients @ modes + offset",
    {
        "sname_in": param.input_stream("Coefficients, one for each mode"),
        MODES: param.input_stream("Modes, as (N, y, x) or (N, pixels)"),
        "sname_out": param.output_stream("The map"),
        "sname_offset": param.input_stream("Added to the map; sets its shape", required=False),
        "GPUindex": param.gpu_index(),
        **PRODUCT,
    },
)


@module.conf
def conf(conf: "Conf") -> None:
    check_product(conf, {"input": "sname_in", "modes": MODES, "refout": "sname_offset"}, EXPAND)


@module.run
def run(run: "Run") -> "Step":
    from ..mvm.steps import Keys, product_step, watch_rejected

    watch_rejected(run, "result not finite")
    return product_step(run, Keys(output="sname_out", refout="sname_offset"), EXPAND)
