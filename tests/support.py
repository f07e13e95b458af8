"""Helpers for the tests, and the plain float64 MVM that every fast path is held against."""

import json
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from fpsframe.demos.patterns import speckle as speckle

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
FPS_COMMAND = [sys.executable, "-P", "-m", "fpsframe"]


def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition did not come true"
        time.sleep(0.002)
    return result


def fps(*words, status=0, **options):
    done = subprocess.run(
        [*FPS_COMMAND, *map(str, words)], capture_output=True, text=True, **options
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def fps_json(*words):
    return json.loads(fps(*words, "--json").stdout)


@contextmanager
def python(code, *arguments):
    """Another process, with a pipe each way, that is killed at the end."""
    imports = "import os, sys, time\nimport numpy as np\nfrom fpsframe import FPS, Stream\n"
    command = [sys.executable, "-P", "-u", "-c", imports + textwrap.dedent(code)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, *map(str, arguments)], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def answer(source, sink, frame):
    """Send a frame, and give the loop's output for it."""
    source.write(np.broadcast_to(frame, source.shape))
    return sink.wait(20)


def sharing_files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.im.shm")}


def relative_error(found, exact):
    return np.abs(np.ravel(found) - np.ravel(exact)).max() / np.abs(exact).max()


def gpu_index(gpu):
    return -1 if gpu is None else gpu


def plain_mvm(modes, x, *, axmode=0, mask=None, refin=None, refout=None, intot=1, modenorm=False):
    matrix = np.array(modes, float).reshape(len(modes), -1)
    if mask is not None:
        matrix[:, np.ravel(mask) == 0] = 0
    matrix = matrix.T if axmode else matrix
    out = matrix @ np.ravel(x).astype(float) / intot
    if refin is not None:
        out -= matrix @ np.ravel(refin).astype(float)
    if refout is not None:
        out += np.ravel(refout)
    norm = (matrix**2).sum(axis=1) if modenorm else np.ones(len(out))
    return np.divide(out, norm, out=np.zeros_like(out), where=norm > 0)
