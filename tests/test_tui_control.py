"""The overview, and what the keys do to real loops."""

import os
import signal

import pytest
from support import EXAMPLES
from tui_support import SMALL, driven, panel

import fpsframe
from fpsframe import FPS, Stream

STREAMS = {"sname_in": "cam", "sname_out": "out"}


@pytest.fixture
def slow(module_file):
    """An FPS whose start never ends."""
    text = """
        import time
        module = Module("Slow", {"gain": param.number(1.0, "Gain", live=True)})

        @module.run
        def run(run):
            time.sleep(600)
    """
    return FPS.create("slow", module_file(text))


@driven
async def test_a_loop_is_started_steered_and_stopped(scale, cam):
    info = scale.processinfo
    async with panel() as operator:
        await operator.sees(r"▌scale +scale_compiled +○ stopped")
        await operator.press("R")
        await operator.sees(r"▌scale .*● running")
        await operator.press("p")
        await operator.sees(r"▌scale .*‖ paused")
        cam.write(cam.read() + 1)
        await operator.press("s")
        await operator.until(lambda: info.loopcnt == 1 and info.state == "paused")
        await operator.press("p")
        await operator.sees(r"▌scale .*● running")
        await operator.press("c")
        await operator.sees("skipping the computation")
        await operator.press("c", "O")
        await operator.sees(r"● running +● running")
        await operator.sees_no("skipping")
        await operator.press("ctrl+r", "ctrl+o")
        await operator.sees(r"○ stopped +○ stopped .*stopped on request")
        assert not info.is_live
        assert not scale.conf_processinfo.is_live


@driven
async def test_the_figures_are_those_of_the_loop(scale, cam):
    scale.run_start()
    scale.pause()
    scale.resume()
    cam.write(cam.read())
    async with panel() as operator:
        await operator.until(lambda: scale.processinfo.samples().latencies)
        latency = fpsframe.wording.figure(scale.processinfo.timings().latency.p50)
        await operator.sees(rf"● running +- +0 +{latency} +{latency} +▇ +1 +0 +no input for")
        scale.update({"procinfo.triggermode": "delay", "procinfo.triggerdelay": 0.01})
        await operator.sees(r"● running +- +(9\d\.\d|10\d) ")


@driven
async def test_a_stall_a_crash_and_a_refusal_show_their_reasons(scale, cam):
    scale.run_start()
    async with panel(SMALL) as operator:
        os.kill(pid := scale.processinfo.pid, signal.SIGSTOP)
        await operator.sees("▲ stalled")
        os.kill(pid, signal.SIGKILL)
        await operator.sees(f"PID {pid} was killed or crashed")
        assert "✖ crashed" in operator.screen
        cam.remove()
        await operator.press("R")
        await operator.sees("^│ cannot start: sname_in: no stream 'cam'")
        Stream.create("cam", (4, 6))
        await operator.press("u")
        await operator.sees_no("cannot start")


@driven
async def test_a_failure_shows_its_reason_and_its_traceback(module_file):
    text = """
        module = Module("Broken", {})

        @module.run
        def run(run):
            print("[bold]plain \\x1b[31m")
            raise RuntimeError("[/the] mirror is off")
    """
    file = module_file(text)
    FPS.create("broken", file)
    async with panel() as operator:
        await operator.press("R")
        await operator.sees(r"▌broken .*✖ failed .* RuntimeError: \[/the\] mirror is off")
        await operator.press("l")
        await operator.sees("Traceback")
        assert r"[bold]plain \x1b[31m" in operator.screen
        # This refusal leaves no trace in the shared folder, so the panel must keep it.
        file.unlink()
        await operator.press("escape", "R")
        await operator.sees("▌broken .*no module file")


@driven
async def test_a_slow_start_blocks_nothing_and_can_be_stopped(slow):
    async with panel() as operator:
        await operator.press("R")
        await operator.sees("◐ starting .*starting RUN…")
        await operator.press("enter", "plus")
        await operator.sees(r"▌ +gain +1\.1 ")
        await operator.press("ctrl+r")
        await operator.sees_no("starting|stopping")
        assert slow.processinfo.state == "stopped"
        # A stop that comes before the process does must not be lost.
        await operator.press("R", "ctrl+r")
        await operator.sees_no("starting|stopping")
        assert slow.processinfo.state == "stopped"


@driven
async def test_an_fps_is_created_saved_loaded_and_removed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").symlink_to(EXAMPLES / "scale.py")
    async with panel(SMALL) as operator:
        await operator.sees("Press n to create one")
        await operator.press("n")
        await operator.sees("mvm +Multiply")
        await operator.press(*"min", "tab", "enter")
        await operator.sees("Name of the new mine.py")
        await operator.answer("a.b")
        await operator.sees("'a.b' cannot name an FPS")
        await operator.press("ctrl+u")
        await operator.answer("new")
        await operator.sees(r"sname_in +\(empty\) +✖ it must be set")

        await operator.press("f", "enter")
        await operator.sees("Saved new to new.toml")
        FPS("new")["gain"] = 7
        await operator.press("<")
        await operator.answer("absent.toml")
        await operator.sees("absent.toml: No such file")
        await operator.press("escape", "<", "enter")
        await operator.until(lambda: FPS("new")["gain"] == 1)
        await operator.sees("Loaded")
        await operator.press("z")
        await operator.until(lambda: FPS("new")["gain"] == 7)

        await operator.press("ctrl+e")
        await operator.sees(r"Remove the FPS new\?")
        await operator.press("enter")
        await operator.sees_no("Remove the FPS")
        assert fpsframe.fps_names() == ["new"]
        await operator.press("ctrl+e", "y")
        await operator.sees("new is gone")
        assert fpsframe.fps_names() == []


@driven
async def test_the_cursor_keeps_its_row_as_others_come_and_go(cam):
    def create(name):
        FPS.create(name, EXAMPLES / "scale.py", STREAMS)

    for number in range(30):
        create(f"m{number:02}")
    async with panel(SMALL) as operator:
        await operator.press("end", *["up"] * 5)
        line = (await operator.sees("▌m24")).start()
        create("a")
        create("b")
        fpsframe.remove_fps("m20")
        await operator.sees_no("m20")
        assert (await operator.sees("▌m24")).start() == line
        await operator.press("/", *"m2")
        await operator.sees_no("m19")
        await operator.press("escape")
        await operator.sees("m19")
        assert "▌m24" in operator.screen


@driven
async def test_odd_names_and_damaged_files_are_shown_in_every_view(scale, cam, folder):
    name = "[red]a[b] $x {y}"
    FPS.create(name, EXAMPLES / "scale.py", {"sname_in": "[b]c", "sname_out": "[link=x]"})
    Stream.create("[b]c", (4, 4), keywords={"[/]": ("\x1b[2J", "[/b]")})
    for file in ("junk.fpsf", "junk.im.shm", "e\x1b[31m.fpsf", "e\x1b[31m.im.shm", "\udcff.fpsf"):
        (folder / file).write_bytes(os.urandom(999))
    os.mkfifo(folder / "pipe.im.shm")
    scale.run_start()
    scale.run_stop()
    async with panel() as operator:
        await operator.sees(r"junk +\? damaged .*/dev/shm")
        assert r"e\x1b[31m" in operator.screen
        await operator.click(name)
        await operator.press("ctrl+e")
        await operator.sees(r"Remove the FPS \[red\]a\[b\] \$x")
        await operator.press("n", "4")
        await operator.sees(r"\[/\] \\x1b\[2J +\[/b\]")
        await operator.press(":", *"fps red")
        await operator.sees(r"Go to FPS \[red\]a\[b\]")
        await operator.press("escape")
        # Cut short under the panel's mappings.
        for path in (scale.processinfo.path, folder / "scale.fpsf", cam.path):
            os.truncate(path, 0)
            for view in "23451":
                await operator.press(view, "home", "down", "end")
                assert "\x1b" not in operator.screen
        await operator.sees(r"scale +\? damaged")
        await operator.find("junk")
        await operator.press("ctrl+e", "y")
        await operator.sees("Nothing matches 'junk'")
    for path in [*folder.glob("e*.fpsf"), folder / "\udcff.fpsf"]:
        path.unlink()


@driven
async def test_the_palette_the_help_and_the_mouse(scale):
    FPS.create("other", EXAMPLES / "scale.py", STREAMS)
    async with panel(SMALL) as operator:
        await operator.click("scale_com")
        await operator.sees("▌scale")
        await operator.press("ctrl+p", *"check the")
        await operator.sees(r"Check the parameters now \(scale\)")
        await operator.sees_no("Start RUN")
        await operator.press("enter")
        await operator.sees("CONF finds no problem")
        await operator.click("other", times=2)
        await operator.sees(r"other +○ stopped[^$]*▌ +sname_in")
        await operator.click("Streams")
        await operator.sees("▌cam +4x6")
        await operator.press("h")
        await operator.sees("Next slice of a cube")
        await operator.press("R", "escape", "R", "escape")
        await operator.sees("▌other")
    assert FPS("other").processinfo.pid is None


@driven
async def test_the_panel_keeps_off_a_busy_loops_cpu_and_confines_no_loop(scale):
    cpus = os.sched_getaffinity(0)
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    values = {"sname_out": "spots", "procinfo.taskset": str(max(cpus))}
    FPS.create("spots", EXAMPLES / "spots.py", values).run_start()
    async with panel() as operator:
        await operator.until(lambda: os.sched_getaffinity(0) == cpus - {max(cpus)})
        await operator.press("R")
        await operator.sees(r"▌scale .*● running")
        assert os.sched_getaffinity(scale.processinfo.pid) == cpus
        FPS("spots").run_stop()
        await operator.until(lambda: os.sched_getaffinity(0) == cpus)
