"""TRACEMODE and PROCESS: the history and running statistics of the output."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe import Run, begin_update, compiled, end_update

from .keys import OUTPUT

TRACE_LENGTH = 2000
TIME_SCALES = 10
_GAIN_RATIO = 0.3


class Statistics(NamedTuple):
    values: NDArray[np.float32]
    trace: int  # outlets, 0 when switched off
    averages: int
    variances: int
    next_column: NDArray[np.int64]
    # In float64, since the slowest scale adds 6e-6 of a value per frame.
    average_state: NDArray[np.float64]
    variance_state: NDArray[np.float64]


def statistics_of(run: Run, values: NDArray[np.float32]) -> Statistics | None:
    tracing, processing = run["option.TRACEMODE"], run["option.PROCESS"]
    if not (tracing or processing):
        return None
    shape = (TIME_SCALES, values.size)
    return Statistics(
        values,
        trace=run.outlet(OUTPUT, "_trace", (values.size, TRACE_LENGTH)) if tracing else 0,
        averages=run.outlet(OUTPUT, "_ave", shape) if processing else 0,
        variances=run.outlet(OUTPUT, "_rms", shape) if processing else 0,
        next_column=np.zeros(1, np.int64),
        average_state=np.zeros(shape),
        variance_state=np.zeros(shape),
    )


@compiled
def _publish(outlet: int, state: NDArray[np.float64]) -> None:
    pixels = begin_update(outlet, state.shape)
    for scale in range(TIME_SCALES):
        for k in range(state.shape[1]):
            pixels[scale, k] = state[scale, k]
    end_update(outlet, 0)


@compiled
def update_statistics(p: Any, statistics: Statistics) -> None:
    values = statistics.values
    if statistics.trace:
        column = statistics.next_column[0]
        trace = begin_update(statistics.trace, (values.size, TRACE_LENGTH))
        for k in range(values.size):
            trace[k, column] = values[k]
        end_update(statistics.trace, column)
        statistics.next_column[0] = (column + 1) % TRACE_LENGTH
    if statistics.averages:
        gain = 1.0
        for scale in range(TIME_SCALES):
            gain *= _GAIN_RATIO
            average, variance = statistics.average_state[scale], statistics.variance_state[scale]
            for k in range(values.size):
                average[k] += gain * (values[k] - average[k])
                variance[k] += gain * ((values[k] - average[k]) ** 2 - variance[k])
        _publish(statistics.averages, statistics.average_state)
        _publish(statistics.variances, statistics.variance_state)
