"""How a job of real ranks starts, runs as a loop, fails and ends."""

import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from ranks_support import PYTHON, finished, job, on
from support import EXAMPLES, answer, fps, plain_mvm, python, relative_error, speckle, until

from fpsframe import FPS, Stream, write_image

pytestmark = pytest.mark.usefixtures("mpirun")

XCORR = ["call", "xcorr", "sname_in=frames", "sname_ref=frames/0.npy"]


@pytest.fixture
def frames(mpirun, tmp_path):
    (tmp_path / "frames").mkdir()
    for n in range(6):
        write_image(f"frames/{n}.npy", speckle((40, 50), (n, 0)))


def test_one_process_never_imports_mpi4py(frames):
    code = """
        import fpsframe.cli
        fpsframe.cli.main([*sys.argv[1:], "sname_out=out.npy"], standalone_mode=False)
        print("mpi4py" in sys.modules)
    """
    with python(code, *XCORR) as process:
        assert (process.stdout.read(), np.load("out.npy").shape) == ("False\n", (6, 4))


def test_ranks_that_cannot_work_together_do_nothing(frames):
    without = "import sys, fpsframe.cli; sys.modules['mpi4py'] = None; fpsframe.cli.main()"
    words = [*XCORR, "sname_out=out.npy"]
    assert "the extra `cluster`" in finished(on(2, "-c", without, *words, command=PYTHON), True)[1]
    # Under another MPI's launcher, each process finds itself in a world of one.
    strange = fps(*words, status=1, env=os.environ | {"OMPI_COMM_WORLD_SIZE": "2"})
    assert "another MPI's" in strange.stderr
    assert "--alone" in finished([*on(1, *words), ":", *on(1, *XCORR)], True)[1]
    assert os.listdir() == ["frames"]


def test_ranks_that_are_told_so_work_alone(frames):
    first, second = (on(1, *XCORR, "--alone", f"sname_out={name}.npy") for name in "ab")
    finished([*first, ":", *second])
    assert np.load("a.npy").shape == np.load("b.npy").shape == (6, 4)


def test_what_cannot_be_split_says_so_once(frames, scale):
    for words in (["call", EXAMPLES / "scale.py", "sname_in=frames"], ["run", "scale"]):
        printed, said = finished(on(2, *words), fails=True)
        assert (printed, said.count("cannot be split over ranks")) == ("", 1)


@pytest.mark.parametrize("words", [["sname_out=out.npy"], ["split=rows"]])
def test_a_bad_frame_ends_the_job_and_replaces_nothing(frames, words):
    Path("frames/5.npy").write_bytes(Path("frames/5.npy").read_bytes()[:-9])
    Path("out.npy").write_text("precious")
    printed, said = finished(on(2, *XCORR, *words), fails=True)
    assert (printed, said.count("cannot read"), "5.npy" in said) == ("", 1, True)
    assert ("Error: rank 1 on " in said) == (words != ["split=rows"])
    assert (sorted(os.listdir()), Path("out.npy").read_text()) == (
        ["frames", "out.npy"],
        "precious",
    )


FRAGILE_PART = """
    import os, signal
    from fpsframe.ranks.crew import Part

    def part(place, frame, end):
        def job():
            if place.rank == 1 and frame[0, 0] == 3:
                os.kill(os.getpid(), signal.SIGKILL) if end == "killed" else 1 / 0

        return Part(job, shared=[frame], gathered=[np.zeros(1, np.float32)])
"""
FRAGILE = """
    from fragile import part

    params = {"frames": param.input_stream(""), "out": param.output_stream("")}
    module = Module("", params | {"end": param.text("", "")}, splits=True)

    @module.run
    def run(run):
        frame, out = run.input("frames"), run.output("out", 2)
        crew = run.ranks.hire(part, [(frame, run["end"])] * 2, gathered=[out])
        return Step(lambda p: crew()).holding(crew)

    @module.conf
    def conf(conf):
        if len(conf.stream("frames").shape) == 3:
            conf.problem("frames", "one at a time")
"""


@pytest.mark.parametrize(
    ("end", "out", "reason"),
    [("raising", "-", ": ZeroDivisionError"), ("killed", "out.csv", "signal 9")],
)
def test_a_rank_that_dies_half_way_leaves_no_result(module_file, end, out, reason):
    write_image("cube.npy", np.arange(6)[:, None, None] * np.ones((2, 2)))
    words = ["call", module_file(FRAGILE), "frames=cube.npy", f"end={end}", f"out={out}"]
    home = module_file(FRAGILE_PART, "fragile.py").parent
    printed, said = finished(on(2, *words), fails=True, PYTHONPATH=str(home))
    assert reason in said + printed  # MPICH reports a signal on standard output
    assert ("0,0.0" in printed, os.path.exists(out)) == (False, False)


@contextmanager
def running(name, ranks, tmp_path):
    """Only rank 0 has the shared folder, as if the others were on other hosts."""
    elsewhere = ["env", f"MILK_SHM_DIR={tmp_path / 'none'}", sys.executable, "-P", "-m", "fpsframe"]
    info = FPS(name).processinfo
    with job([*on(1, "run", name), ":", *on(ranks - 1, "run", name, command=elsewhere)]) as process:
        until(lambda: info.state == "running" or process.poll() is not None, 150)
        assert process.poll() is None, process.stderr.read()
        yield process


@pytest.fixture
def loop(rng):
    """A stopped mvm, from `x` through `modes` to `y`."""
    Stream.create("x", (40,)), Stream.create("modes", data=rng.normal(size=(10, 40)))
    return FPS.create(
        "m", "mvm", {"sname_in": "x", "sname_modes": "modes", "sname_outmodesval": "y"}
    )


def test_a_chain_runs_over_ranks_and_takes_a_new_matrix(loop, rng, tmp_path):
    values = {"sname_in": "y", "sname_out": "z", "gain": 2, "procinfo.after": "m"}
    FPS.create("after", EXAMPLES / "scale.py", values)
    with running("m", 3, tmp_path) as process:
        x, modes, z = map(Stream, ("x", "modes", "z"))
        for matrix in (modes.read(), rng.normal(size=modes.shape)):
            modes.write(matrix)
            until(lambda: loop["status.modes_cnt0"] == modes.cnt0)
            for frame in np.float32(rng.normal(size=(5, 40))):
                assert relative_error(answer(x, z, frame), 2 * plain_mvm(matrix, frame)) < 1e-5
        x.write(np.full(40, np.nan, np.float32))
        until(lambda: loop["status.rejected"] == 1)
        loop.run_stop()
        assert (process.wait(20), loop.processinfo.state) == (0, "stopped")


def test_a_live_tracker_is_reset_and_keeps_its_base_if_a_rank_refuses_one(tmp_path):
    scene = [np.float32(speckle((60, 80), (4 * n, 0))) for n in range(3)]
    camera, base = Stream.create("cam", data=scene[0]), Stream.create("base", data=scene[0])
    Stream.create("points", data=np.array([[25.0, 20], [30, 30], [35, 40]]))
    values = {"sname_in": "cam", "sname_base": "base", "sname_points": "points", "corrsize": 5}
    tracker = FPS.create("t", "normxcorr", values | {"sname_out": "out"})
    with running("t", 2, tmp_path):
        out = Stream("out")
        base.write(np.full_like(scene[0], np.nan))
        until(lambda: "refused the new 'base'" in tracker.processinfo.message)
        answer(camera, out, scene[1])
        np.testing.assert_allclose(answer(camera, out, scene[2])[:, 0], 8, atol=0.02)
        tracker["reset"] = True
        assert answer(camera, out, scene[2])[:, 3].all()
        tracker["minpeak"] = 1
        assert answer(camera, out, scene[1] + np.float32(0.1) * scene[0])[:, 3].all()


def test_a_loop_that_loses_a_rank_does_not_pass_for_running_or_stopped(loop, tmp_path):
    with running("m", 2, tmp_path) as process:
        first = loop.processinfo.pid
        launcher = Path(f"/proc/{first}/stat").read_text().rpartition(")")[2].split()[1]
        children = Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()
        [other] = {int(child) for child in children} - {first}
        os.kill(other, signal.SIGTERM)
        assert process.wait(20)
        assert "ended by SIGTERM" in process.stderr.read()
        until(lambda: loop.processinfo.state == "crashed")
