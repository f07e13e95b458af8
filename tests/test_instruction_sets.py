"""The CPU kernels' own tests again, compiled for older processors than this one may be."""

import os
import subprocess
import sys

import pytest
from support import ROOT

TESTS = [
    "test_mvm_kernel.py::test_odd_sizes_on_fresh_frames",
    "test_centroider_kernel.py::test_axes_signs_and_the_ceo_convention",
    "test_normxcorr_kernel.py::test_the_gradient_fit_is_the_float64_optimum_under_a_large_strain",
]


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="x86 instruction sets")
@pytest.mark.parametrize(("cpu", "features"), [("haswell", "+avx2,+fma,+f16c"), ("x86-64", "")])
def test_older_instruction_sets(cpu, features, tmp_path):
    settings = {
        "NUMBA_CPU_NAME": cpu,
        "NUMBA_CPU_FEATURES": features,
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    chosen = ["-k", "cpu and (shape2 or not odd_sizes)", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", "-q", *(f"tests/{name}" for name in TESTS), *chosen]
    done = subprocess.run(command, env=os.environ | settings, cwd=ROOT, capture_output=True)
    assert b"4 passed" in done.stdout, done.stdout + done.stderr
