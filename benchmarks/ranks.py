"""One process beside `mpirun -n 2`, as users run them; and what a frame costs to send round.

Name any of the PARTS, at the end, to run only those.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from harness import HERE, check, private_folder, report

from fpsframe import FPS, Stream, shared_folder, write_image
from fpsframe.demos.patterns import speckle

RANKS, ROUNDS = 2, 3
ELT_MATRICES = ((5316, 9232), (4802, 19078))
FPS_COMMAND = (sys.executable, "-P", "-m", "fpsframe")
MPIRUN = ("mpirun", "-n", str(RANKS))
LAUNCHERS = ((), MPIRUN)
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
# Open MPI's and MPICH's ways to keep off shared memory.
OVER_TCP = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "tcp,self",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "MPIR_CVAR_NOLOCAL": "1",
}


def timed(command: Sequence[object]) -> tuple[float, float]:
    """Seconds, and the most MiB that one of its processes took."""
    began = time.perf_counter()
    process = subprocess.Popen([*map(str, command)], stderr=subprocess.PIPE, text=True)
    with process:
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(said)
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def compare(title: str, words: Sequence[str], small: Sequence[str], shifts: Any, at: slice) -> None:
    """`small` makes the same call with next to no work. `at` is where an output has its shifts."""
    out, costs, results = shared_folder() / "out.npy", [], []
    commands = [
        [*launcher, *FPS_COMMAND, "call", *given, f"sname_out={out}"]
        for given in (small, words)
        for launcher in LAUNCHERS
    ]
    for command in commands[:2]:
        timed(command)  # compiles
    for command in commands * ROUNDS:
        costs.append(timed(command))
        results = [*results[-1:], np.load(out)]
    check(results[1], results[0])
    check(results[1][..., at], np.broadcast_to(shifts, results[1][..., at].shape), 0.02)
    seconds, mebibytes = np.median(np.reshape(costs, (ROUNDS, 2, 2, 2)), axis=0).transpose(2, 0, 1)
    rows = {
        "whole command, s": seconds[1],
        "start-up, s": seconds[0],
        "the work alone, s": seconds[1] - seconds[0],
    }
    # A child's peak is never counted as less than its parent's.
    if mebibytes[1].min() > mebibytes[0].max():
        rows["largest process, MiB"] = mebibytes[1]
    cells = [[name, *pair, pair[0] / pair[1]] for name, pair in rows.items()]
    report(title, ("", "one process", f"{RANKS} ranks", "gain"), cells)


def moving(side: int, count: int) -> tuple[Any, Any]:
    """uint8 frames that go round a circle, and their shifts."""
    turn = np.linspace(0, 2 * np.pi, 10, endpoint=False)
    shifts = 4 * np.stack([np.sin(turn), 1 - np.cos(turn)], axis=1)
    frames = np.uint8([np.clip(128 + 30 * speckle((side, side), d), 0, 255) for d in shifts])
    return frames[np.arange(count) % 10], shifts[np.arange(count) % 10]


def _xcorr(side: int, count: int) -> None:
    (frames, shifts), home = moving(side, count), shared_folder()
    for name, data in {"cube": frames, "few": frames[:RANKS], "ref": frames[0]}.items():
        write_image(home / f"{name}.npy", data)
    words, small = (
        ["xcorr", f"sname_in={home}/{name}.npy", f"sname_ref={home}/ref.npy"]
        for name in ("cube", "few")
    )
    compare(f"xcorr, a cube of {count} x {side}x{side}", words, small, shifts, slice(1, 3))


def small_images() -> None:
    _xcorr(200, 25_000)


def large_images() -> None:
    _xcorr(512, 2000)


def long_batch() -> None:
    _xcorr(512, 10_000)


def _normxcorr(track: str, count: int) -> None:
    (frames, shifts), home = moving(1000, count), shared_folder()
    for name, length in {"frames": count, "few": RANKS}.items():
        (home / name).mkdir()
        for number in range(length):
            write_image(home / name / f"{number}.tif", frames[number])
    words, small = (
        ["normxcorr", f"sname_in={home / name}", f"sname_base={home}/few/0.tif", f"track={track}"]
        for name in ("frames", "few")
    )
    title = f"normxcorr, {count} TIFF of 1000x1000, 3481 points, track={track}"
    compare(title, words, small, shifts[:, None], slice(0, 2))


def tracked() -> None:
    _normxcorr("ON", 600)


def untracked() -> None:
    _normxcorr("OFF", 360)


def one_image() -> None:
    home, calls = shared_folder(), []
    scene = np.random.default_rng(0).integers(0, 4096, (8200, 8200), np.uint16)
    scene[1:] += scene[:-1]  # a peak wide enough to fit
    scene[:, 1:] += scene[:, :-1]
    for side in (8192, 64):
        write_image(home / f"ref{side}.fits", scene[3 : side + 3, 5 : side + 5])
        write_image(home / f"in{side}.fits", scene[:side, :side])
        calls.append(
            ["xcorr", f"sname_in={home}/in{side}.fits", f"sname_ref={home}/ref{side}.fits"]
        )
    compare("xcorr, one FITS image of 8192x8192", *calls, (5, 3), slice(1, 3))


def loop() -> None:
    """Steps follow each other at once, so that no core is needed for a camera."""
    rng, rows = np.random.default_rng(0), []
    streams = {"sname_in": "x", "sname_modes": "modes", "sname_outmodesval": "y"}
    fps = FPS.create("m", "mvm", streams | {"procinfo.triggermode": 0, "procinfo.loopcntMax": 300})
    for shape in ELT_MATRICES:
        modes, x = (rng.standard_normal(size, np.float32) for size in (shape, shape[1]))
        Stream.create("modes", data=modes), Stream.create("x", data=x)
        exact, spreads = modes @ x.astype(float), []
        for launcher in LAUNCHERS * ROUNDS:
            timed([*launcher, *FPS_COMMAND, "run", "m"])
            check(Stream("y").read(), exact)
            spreads.append(fps.processinfo.timings().execution[:2])
        alone, split = np.median(np.reshape(spreads, (ROUNDS, 2, 2)), axis=0)
        rows.append(["{}x{}".format(*shape), *alone, *split, alone[0] / split[0]])
    columns = ("", "one process, p50", "p99", f"{RANKS} ranks, p50", "p99", "gain")
    report("mvm under `fps run`: a step, in µs", columns, rows)


def exchange() -> None:
    rows = []
    for way, settings in {"shared memory": {}, "TCP on loopback": OVER_TCP}.items():
        for shape in ELT_MATRICES:
            command = [*MPIRUN, sys.executable, HERE / "loops/rounds.py", *map(str, shape)]
            printed = subprocess.check_output(command, env=os.environ | settings, text=True)
            rows.append([way, "{}x{}".format(*shape), *map(float, printed.split())])
    columns = ("", "", "p50", "p99", "bare mpi4py, p50", "p99")
    report(f"x to {RANKS} ranks and y back, with no product, in µs", columns, rows)


PARTS = (small_images, large_images, long_batch, tracked, untracked, one_image, loop, exchange)


def main(*names: str) -> None:
    if not shutil.which("mpirun"):
        raise SystemExit("this needs mpirun")
    os.environ.update(AS_ROOT)
    for part in PARTS:
        if part.__name__ in names or not names:
            with private_folder():
                part()


if __name__ == "__main__":
    main(*sys.argv[1:])
