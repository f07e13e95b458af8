import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from support import EXAMPLES, ROOT

import fpsframe
from fpsframe import FPS, Stream
from fpsframe.gpu.devices import why_unavailable

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@functools.cache
def may_make_namespaces():
    """In a container, root often may not."""
    return subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode == 0


def pytest_collection_modifyitems(items):
    # Kernel tests give this process a CUDA context, and then no loop would have the card to itself.
    items.sort(key=lambda item: item.path.name.endswith("_kernel.py"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_unavailable(0)):
        pytest.skip(reason)
    if item.get_closest_marker("root"):
        need(may_make_namespaces(), "root, with the right to make namespaces")


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    """Each test has a shared folder of its own, and leaves no process or lock behind."""
    path = Path(tempfile.mkdtemp(dir="/dev/shm", prefix="fpsframe-test-"))
    monkeypatch.setenv("MILK_SHM_DIR", str(path))
    # Nor does any test see the user's own tmux server.
    monkeypatch.setenv("TMUX_TMPDIR", str(tmux_home := tempfile.mkdtemp(prefix="tmux")))
    monkeypatch.delenv("TMUX", raising=False)
    yield path
    monkeypatch.setenv("MILK_SHM_DIR", str(path))
    for name in fpsframe.fps_names():
        fpsframe.remove_fps(name, force=True)
    shutil.rmtree(path)
    shutil.rmtree(tmux_home)


@pytest.fixture
def data():
    path = Path(os.environ.get("FPSFRAME_TEST_DATA", ROOT.parent / "shared/data"))
    need(path.is_dir(), path)
    return path


@pytest.fixture
def tmux(folder):
    """A private tmux server."""
    need(shutil.which("tmux"), "tmux")
    import libtmux

    server = libtmux.Server()
    yield lambda *words: server.cmd(*words).stdout
    server.cmd("kill-server")


@pytest.fixture
def mpirun(tmp_path, monkeypatch):
    """Real ranks can be started, in an empty working folder."""
    need(shutil.which("mpirun"), "mpirun")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[None, pytest.param(0, marks=pytest.mark.gpu)], ids=["cpu", "gpu"])
def gpu(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def cam():
    return Stream.create("cam", (4, 6), "float32")


@pytest.fixture
def scale(cam):
    """A stopped FPS, from `cam` to `out`, with a compiled step."""
    values = {"sname_in": "cam", "sname_out": "out"}
    return FPS.create("scale", EXAMPLES / "scale_compiled.py", values)


@pytest.fixture
def module_file(tmp_path):
    """Writes a module file; the usual imports are put before the text."""

    def write(text, name="module.py"):
        import textwrap

        imports = "import numpy as np\nfrom fpsframe import Module, Step, compiled, param\n"
        (tmp_path / name).write_text(imports + textwrap.dedent(text))
        return tmp_path / name

    return write
