"""`fps tui` as a process, on a real terminal: a tmux pane of 80x24."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from support import FPS_COMMAND, fps, until
from terminal import Terminal, then_report

from fpsframe import FPS
from fpsframe.processes import kernel_view


def test_an_operator_works_attaches_and_quits_with_the_loop_running(scale, tmux):
    terminal = Terminal(tmux, *then_report(*FPS_COMMAND, "tui", "--tmux"))
    terminal.sees("▌scale .*○ stopped")
    terminal.type("t")
    terminal.sees("scale has no tmux session")
    terminal.type("R")
    terminal.sees("● running")
    terminal.type("Enter", "/", "gaix", "BSpace", "n", "Enter", "Enter", "12.5", "Enter", "+")
    terminal.sees(r"▌ +gain +13\.5 ")
    assert scale["gain"] == 13.5

    terminal.type("t")
    terminal.sees(f"run {scale.processinfo.pid}: starting")
    tmux("detach-client", "-s", "=scale")
    terminal.sees(r"▌ +gain +13\.5 ")
    terminal.type("x")
    terminal.sees("status 0")
    assert scale.processinfo.state == "running"


def test_inside_tmux_attaching_moves_the_client(scale, tmux):
    scale.run_start(tmux=True)
    inner = ("tmux", "-u", "new-session", "-s", "panel", *FPS_COMMAND, "tui")
    terminal = Terminal(tmux, *inner)
    terminal.sees("● running")
    terminal.type("t")
    terminal.sees(f"run {scale.processinfo.pid}: starting")
    assert tmux("list-clients", "-F", "#{session_name}:#{window_name}") == ["scale:run"]


def test_quitting_does_not_wait_for_a_start_nor_end_it(module_file, tmux, tmp_path):
    text = f"""
        import os, time
        module = Module("Slow", {{}})

        @module.run
        def run(run):
            while not os.path.exists({str(tmp_path / "go")!r}):
                time.sleep(0.01)
            return Step(lambda p: None)
    """
    slow = FPS.create("slow", module_file(text))
    terminal = Terminal(tmux, *then_report(*FPS_COMMAND, "tui"))
    terminal.sees("▌slow")
    terminal.type("R")
    terminal.sees("◐ starting")
    terminal.type("x")
    terminal.sees("status 0")
    tmux("kill-server")
    (tmp_path / "go").touch()
    until(lambda: slow.processinfo.state == "running")


def test_without_a_terminal_it_says_so():
    assert "needs a terminal" in fps("tui", status=1, stdin=subprocess.DEVNULL).stderr


def test_the_first_screen_needs_no_numpy_and_no_view_needs_numba(scale):
    code = """if True:
        import asyncio, sys
        from fpsframe.tui import Panel

        async def look():
            async with Panel().run_test() as pilot:
                await pilot.pause()
                assert "numpy" not in sys.modules
                await pilot.press(*"23451")
                assert "numpy" in sys.modules and "numba" not in sys.modules

        asyncio.run(look())
    """
    done = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_it_comes_back_whole_from_being_suspended(scale, tmux):
    terminal = Terminal(tmux, *then_report(*FPS_COMMAND, "tui"))
    terminal.sees("▌scale")
    [shell] = tmux("list-panes", "-t", "=terminal:", "-F", "#{pane_pid}")
    panel = int(Path(f"/proc/{shell}/task/{shell}/children").read_text())

    def threads():
        return len(os.listdir(f"/proc/{panel}/task"))

    before = threads()
    for round_, number in enumerate([signal.SIGSTOP] * 6 + [signal.SIGTSTP, signal.SIGSTOP]):
        os.kill(panel, number)
        until(lambda: kernel_view(panel).state == "T")
        FPS.create(f"new{round_}", "mvm")
        os.kill(panel, signal.SIGCONT)
        terminal.sees(f"new{round_}")
    until(lambda: threads() <= before + 2)
    terminal.type("x")
    terminal.sees("status 0")
