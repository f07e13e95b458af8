"""What `fps doctor` looks at."""

import os
import platform
import resource
import shutil
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import fpsframe
from fpsframe import FpsError

_GIB = 2**30
_CPU = "/sys/devices/system/cpu"


class Finding(NamedTuple):
    subject: str
    value: str
    advice: str = ""


def _setting(path: str) -> str:
    return Path(path).read_text().strip() if os.access(path, os.R_OK) else ""


def _cpu() -> Iterator[Finding]:
    lines = (line.partition(":") for line in _setting("/proc/cpuinfo").splitlines())
    facts = {key.strip(): value.strip() for key, _, value in lines}
    cores = len(os.sched_getaffinity(0))
    yield Finding(
        "CPU",
        f"{facts.get('model name', platform.machine())}, {cores} usable cores",
        "" if cores > 1 else "with one core, loops sleep and wake about 20 µs late",
    )
    flags = facts.get("flags", "").split()
    vectors = "AVX-512" if "avx512f" in flags else "AVX2" if "avx2" in flags else "basic"
    yield Finding("vectors", vectors, "kernels are tuned for AVX2 and up" * (vectors == "basic"))
    isolated = _setting(f"{_CPU}/isolated")
    yield Finding(
        "isolated CPUs",
        isolated or "none",
        "" if isolated else "for the least jitter, boot with isolcpus= and set procinfo.taskset",
    )
    if governor := _setting(f"{_CPU}/cpu0/cpufreq/scaling_governor"):
        yield Finding("governor", governor, "choose performance" * (governor != "performance"))
    clock = _setting("/sys/devices/system/clocksource/clocksource0/current_clocksource")
    yield Finding("clock", clock, "it makes every time stamp slow" * (clock in ("hpet", "acpi_pm")))


def _limits() -> Iterator[Finding]:
    highest = 99 if os.geteuid() == 0 else resource.getrlimit(resource.RLIMIT_RTPRIO)[0]
    yield Finding(
        "real-time priority",
        f"up to {highest % 100}" if highest else "not allowed",
        "" if highest else "raise rtprio in /etc/security/limits.conf to use procinfo.RTprio",
    )
    try:
        home = fpsframe.shared_folder()
    except FpsError as error:
        yield Finding("shared folder", "unusable", str(error))
        return
    mounts = [line.split() for line in _setting("/proc/self/mounts").splitlines()]
    above = [mount for mount in mounts if home.resolve().is_relative_to(mount[1])]
    kind = max(reversed(above), key=lambda mount: len(mount[1]))[2]
    yield Finding(
        "shared folder",
        f"{home} ({kind}, {shutil.disk_usage(home).free / _GIB:.1f} GiB free)",
        "" if kind == "tmpfs" else "writing back to disk adds jitter: put MILK_SHM_DIR on a tmpfs",
    )


def _gpus() -> Iterator[Finding]:
    try:
        gpus = fpsframe.list_gpus()
    except FpsError as error:
        yield Finding("GPU", "none", str(error))
        return
    for gpu in gpus:
        size = f"{gpu.memory_bytes / _GIB:.0f} GiB, {gpu.multiprocessors} multiprocessors"
        yield Finding(f"GPU {gpu.number}", f"{gpu.name}, {size}, capability {gpu.capability}")


def examine() -> Iterator[Finding]:
    versions = (f"{name} {metadata.version(name)}" for name in ("fpsframe", "numpy", "numba"))
    yield Finding("software", ", ".join([f"Python {platform.python_version()}", *versions]))
    yield from _cpu()
    yield from _limits()
    yield from _gpus()
    tmux = shutil.which("tmux")
    yield Finding("tmux", tmux or "not installed", "" if tmux else "only --tmux needs it")
