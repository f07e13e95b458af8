"""The `mvm` module stream to stream, beside a library called from a compiled step in our loop.

Timed from the input's publication to the output's arrival in the sending process, which spins.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from harness import HERE, check, drive, percentiles, private_folder, report, resident_mib, running

from fpsframe import Stream
from fpsframe.streams.waiting import SPIN

PEER = HERE / "loops/library_mvm.py"
STREAMS = {"sname_in": "in", "sname_modes": "modes", "sname_outmodesval": "out"}

Contenders = dict[str, tuple[str | Path, dict[str, object]]]


def prepare(rows: int, columns: int) -> tuple[Any, Any]:
    """Make the streams, and give frames with their exact products."""
    rng = np.random.default_rng(columns)
    modes = rng.standard_normal((rows, columns), np.float32)
    frames = rng.standard_normal((16, columns), np.float32)
    Stream.create("modes", data=modes)
    Stream.create("in", data=frames[0])
    Stream.create("zeros", data=0 * frames[0])
    return frames, frames.astype(float) @ modes.astype(float).T


def compare(
    title: str,
    sizes: Sequence[tuple[int, int, int]],
    contenders: Contenders,
    count: int,
    rounds: int,
) -> None:
    """`sizes` has rows, columns and a rate in Hz. The first contender is the peer."""
    table = []
    for rows, columns, rate_hz in sizes:
        frames, exact = prepare(rows, columns)
        times: dict[str, list[Any]] = {name: [] for name in contenders}
        memory, paths = {}, {}
        for _ in range(rounds):
            for name, (module, values) in contenders.items():
                with running(module, STREAMS | values) as loop:
                    sent = min(count, rate_hz)
                    outputs, latencies, _ = drive("in", "out", frames, sent, rate_hz, SPIN)
                    memory[name] = resident_mib(loop.processinfo.pid or 0)
                    paths[name] = loop.as_dict().get("status.path")
                check(outputs, exact, 1e-3 if "option.precision" in values else 1e-5)
                times[name].append(latencies)
        peer = percentiles(next(iter(times.values())))
        for name in contenders:
            figures = percentiles(times[name])
            case = (f"{rows}x{columns}", rate_hz, name, paths[name])
            table.append([*case, *figures, peer[0] / figures[0], memory[name]])
    report(title, ("size", "Hz", "", "path", "p50", "p99", "p99.9", "gain", "RSS MiB"), table)


def main() -> None:
    compare(
        "MVM on the CPU, stream to stream, µs, default settings.",
        [(100, 256, 1000), (188, 25600, 1000), (1377, 2480, 1000), (2500, 14400, 100)],
        {"OpenBLAS": (PEER, {}), "mvm": ("mvm", {})},
        count=600,
        rounds=9,  # each start may land on other cores
    )


if __name__ == "__main__":
    with private_folder():
        main()
