"""Every GPU benchmark: `gpu.py [ROWSxCOLUMNS...]`. Nothing else may use the card meanwhile."""

import sys
from concurrent.futures import ThreadPoolExecutor

import chain_gpu
import numpy as np
from harness import check, drive, percentiles, private_folder, report, running
from mvm_loop import PEER, STREAMS, compare, prepare

from fpsframe import Stream
from fpsframe.streams.waiting import SPIN

# The first is the floor: a round trip over the bus, with nothing to compute.
SIZES = ["1x1", "100x256", "188x25600", "1377x2480"]
SIZES += ["1200x14400", "1900x11111", "2500x14400", "5316x9232"]
RATE_HZ, FRAMES = 1000, 1000
ON_GPU: dict[str, object] = {"GPUindex": 0}
SPINNING: dict[str, object] = {"procinfo.wait": "spin"}


def alone(sizes: list[str]) -> None:
    compare(
        "MVM on the GPU, stream to stream, µs.",
        [(int(rows), int(columns), RATE_HZ) for rows, columns in (s.split("x") for s in sizes)],
        {
            "milk's recipe, wait=spin": (PEER, ON_GPU | SPINNING),
            "mvm, all defaults": ("mvm", ON_GPU),
            "mvm, wait=spin": ("mvm", ON_GPU | SPINNING),
            "mvm, wait=spin, refin": ("mvm", ON_GPU | SPINNING | {"option.sname_refin": "zeros"}),
            "mvm, wait=spin, gpupath=graph": (
                "mvm",
                ON_GPU | SPINNING | {"option.gpupath": "graph"},
            ),
        },
        FRAMES,
        rounds=2,
    )


def sharing_the_card() -> None:
    frames, exact = prepare(1377, 2480)
    Stream.create("in2", data=frames[0])
    second = {"sname_in": "in2", "sname_outmodesval": "out2"}
    rows = []
    for name, module in (("milk's recipe", PEER), ("mvm", "mvm")):
        with (
            running(module, STREAMS | ON_GPU) as loop,
            running(module, STREAMS | ON_GPU | second, "second") as other,
            ThreadPoolExecutor(2) as senders,
        ):
            ends = (("in", "out"), ("in2", "out2"))
            jobs = [senders.submit(drive, *pair, frames, FRAMES, RATE_HZ, SPIN) for pair in ends]
            outputs, latencies, _ = zip(*(job.result() for job in jobs), strict=True)
            for each, times in zip((loop, other), latencies, strict=True):
                info, path = each.processinfo, each.as_dict().get("status.path")
                rate_hz = 1e9 / np.mean(info.samples().intervals[-FRAMES:])
                rows.append([name, path, rate_hz, info.missed, *percentiles([times])])
        for results in outputs:
            check(results, exact)
    title = "Two loops of 1377x2480 on one card, each at 1 kHz, default settings, µs."
    report(title, ("", "path", "Hz", "missed", "p50", "p99", "p99.9"), rows)


if __name__ == "__main__":
    with private_folder():
        alone(sys.argv[1:] or SIZES)
        sharing_the_card()
        chain_gpu.main()
    # Last, since they put this process on the card.
    import images_gpu
    import linalg

    images_gpu.main()
    linalg.main(0)
