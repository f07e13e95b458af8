"""Starting real ranks, under whichever `mpirun` is first on the path."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
from support import FPS_COMMAND

from fpsframe import call

# Open MPI's leave to run as root, and on fewer cores than ranks. MPICH needs none.
LEAVE = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}
PYTHON = [sys.executable, "-P"]


def on(ranks, *words, command=FPS_COMMAND):
    """For mpirun's command line. Several are joined with ":"."""
    return ["-n", str(ranks), *command, *map(str, words)]


@contextmanager
def job(words, **environment):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    settings = os.environ | LEAVE | environment
    with subprocess.Popen(["mpirun", *words], env=settings, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()  # mpirun passes it on


def finished(words, fails=False, **environment):
    """What the job printed, and what it said."""
    with job(words, **environment) as process:
        printed, said = process.communicate(timeout=150)
    assert bool(process.returncode) == fails, said
    assert "Traceback" not in said, said
    return printed, said


_CALLS = """
import json, sys
import fpsframe

def work():
    for module, values, plot in json.loads(sys.argv[1]):
        fpsframe.call(module, values, plot=plot, say=print)

fpsframe.over_ranks(work)
"""


def both_ways(ranks, module, cases, outputs, plot=None):
    """Each case's outputs as (alone, on ranks), and what the ranks said. It takes one job."""
    calls, files = [], []
    for index, values in enumerate(cases):
        keys = [key for key in outputs if key == outputs[0] or values.get(key)]
        names = [{key: f"{way}{index}{key}.npy" for key in keys} for way in ("alone", "ranks")]
        call(module, values | names[0])
        calls.append((module, values | names[1], plot))
        files.append([(names[0][key], names[1][key]) for key in keys])
    said, _ = finished(on(ranks, "-c", _CALLS, json.dumps(calls), command=PYTHON))
    return [[tuple(map(np.load, pair)) for pair in case] for case in files], said.splitlines()
