"""`fps demo`, headless and on a terminal."""

import os
import re
import signal
import subprocess

import pytest
from support import FPS_COMMAND, fps, until
from terminal import Terminal, then_report

import fpsframe
from fpsframe import FPS, Stream


def figure_after(words, printed):
    return float(re.search(rf"{words}\D*([\d.]+)", printed)[1])


def on(gpu):
    return [] if gpu is None else ["--gpu", gpu]


def test_the_ao_demo_corrects_and_leaves_only_what_was_there(folder, gpu):
    Stream.create("demo1_camera", 3)
    printed = fps("demo", "--seconds", 1, *on(gpu)).stdout
    assert figure_after("Closed-loop", printed) < figure_after("Open-loop", printed) / 2
    assert figure_after("Rate", printed) > 0 < figure_after("p50", printed)
    assert (os.listdir(folder), Stream("demo1_camera").shape) == (["demo1_camera.im.shm"], (3,))


@pytest.mark.parametrize("which", ["dic", "xcorr"])
def test_the_correlators_demos_measure_the_true_motion(folder, which, gpu):
    printed = fps("demo", which, "--headless", "--seconds", 0.3, *on(gpu)).stdout
    assert figure_after("Residual", printed) < 0.02 < 0.5 < figure_after("Motion", printed)
    assert os.listdir(folder) == []


def is_closed():
    return "demo1_filter" in fpsframe.fps_names() and FPS("demo1_filter")["loopON"]


def test_the_ao_demo_fails_if_the_loop_does_not_correct(folder):
    command = [*FPS_COMMAND, "demo", "--seconds", "4"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as demo:
        until(lambda: "demo1_mirror" in fpsframe.fps_names(), 100)
        FPS("demo1_filter")["loopgain"] = 0
        assert "did not correct" in demo.stderr.read()
    assert (demo.returncode, os.listdir(folder)) == (1, [])


@pytest.mark.parametrize(
    "moment", [fpsframe.stream_names, lambda: len(fpsframe.fps_names()) == 7, is_closed]
)
def test_the_demo_cleans_up_on_ctrl_c_at_any_stage(folder, moment):
    with subprocess.Popen([*FPS_COMMAND, "demo", "--seconds", "8"]) as demo:
        until(moment, 100)
        demo.send_signal(signal.SIGINT)
    assert os.listdir(folder) == []


@pytest.mark.parametrize("key", ["x", "C-c"])
def test_on_a_terminal_the_gain_changes_the_residual(folder, tmux, key):
    terminal = Terminal(tmux, *then_report(*FPS_COMMAND, "demo"))
    terminal.sees(r"▌ +loopgain +0\.4 ", 100)
    terminal.sees(r"error +0\.0\d+ ")
    terminal.type("Enter", "0", "Enter")
    terminal.sees(r"error +0\.[2-9]\d* .*[▅▆▇]")
    terminal.type(key)
    terminal.sees("status 0")
    assert os.listdir(folder) == []
