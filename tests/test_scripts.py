"""milk's command language, and each fault of its controller that must not recur."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import EXAMPLES, FPS_COMMAND, fps, until

import fpsframe
from fpsframe import FPS, FpsError, Stream, run_script

LOG_LINE = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9} \d+\.\d{9}  (.{12}) (.*)")
ODD = """
    module = Module("", {
        "n": param.integer(0, ""),
        "gain": param.number(0, "", max=1, live=True),
        "label": param.text("", "", live=True),
        "tool": param.path("", type="EXECFILENAME", required=False),
    })
    module.run(lambda run: Step(lambda p: None))
"""


@pytest.fixture
def odd(module_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return FPS.create("odd", module_file(ODD))


def script(text, status=0):
    return fps("script", "--log", "log", input=text, status=status)


def logged(*keywords):
    with open("log") as log:
        entries = [LOG_LINE.fullmatch(line.rstrip("\n")) for line in log]
    return [entry[2] for entry in entries if entry[1].strip() in keywords]


@contextmanager
def server():
    command = [*FPS_COMMAND, "serve", "--fifo", "fifo", "--log", "log"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            until(lambda: os.path.exists("log") and logged("FPSCTRLSTART"))
            yield process
        finally:
            process.kill()


def send(text):
    subprocess.run(["sh", "-c", 'printf %s "$0" > fifo', text], check=True, timeout=20)


def test_our_log_lines_have_the_shape_of_milks(data, odd):
    assert all(map(LOG_LINE.match, (data / "milk-fps/fpsCTRL.log").read_text().splitlines()[:20]))
    done = script("setval odd.gain 4e-7\ngetval odd.gain\ngetval odd.procinfo.triggerdelay\n")
    entries = ["odd.gain FLOAT64 4e-07", "odd.procinfo.triggerdelay TIMESPEC 0.001"]
    assert (logged("GETVAL"), done.stdout.splitlines()) == (entries, entries)
    assert logged("SETVAL") == entries[:1]
    assert logged("DEBUG")[:2] == ["CMDRCV [setval odd.gain 4e-7]", 'CMDOK "setval odd.gain 4e-7"']


def test_every_verb(odd, tmux, tmp_path):
    (tool := tmp_path / "my tool").write_text('#!/bin/sh\necho "tool for $1"\n')
    tool.chmod(0o755)
    lines = f"""
        rescan|cntinc 2|cntinc 3|taskcntzero|logsymlink link|setval odd.tool {tool}|exec odd.tool
        fwrval odd.n values|fpswfile odd|tmuxstart odd|confstart odd|confupdate odd|confwupdate odd
        runstart odd.gain 0 0
    """
    script(re.sub(r"\||\n +", "\n", lines))
    panes = tmux("list-panes", "-a", "-F", "#{window_name} #{pane_pid}")
    assert {f"run {odd.processinfo.pid}", f"conf {odd.conf_processinfo.pid}"} < set(panes)
    assert ("tool for odd" in odd.log(), "TEST counter = 5" in logged("DEBUG")) == (True, True)
    assert LOG_LINE.match((tmp_path / "values").read_text())[2] == "odd.n INT64 0"
    assert os.path.samefile("link", "log")
    twin = FPS.create("twin", odd.module)
    twin.load("fps.odd.datadir/odd.fps")
    assert twin.as_dict() == odd.as_dict()
    script("confstop odd\ntmuxstop odd\nrunwait odd\ntmuxstart twin\nfpsrm twin\nexit\nfpsrm odd\n")
    assert (odd.processinfo.state, odd.conf_processinfo.state) == ("stopped", "stopped")
    assert (fpsframe.fps_names(), tmux("list-sessions")) == (["odd"], [])
    assert "RUNSTART odd" in logged("FPSCTRL")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("setval odd.gian 1", "did you mean 'gain'"),
        ("setval odd 5", "it needs a parameter"),
        ("setval odd.gain 2", "above the maximum"),
        ("setval odd.gain 0. 3", "not a finite number"),
        ("setval odd.label", "it needs a value"),
        ("setval od.gain 1", "did you mean 'odd'"),
        ("runstrat odd", "did you mean 'runstart'"),
        ("runstart", "it needs an FPS"),
        ("setqindex 100", "from 0 to 99"),
        ("fwrval odd.n no/folder/file", "No such file"),
        ("exec odd.tool", "names no program"),
        ("logsymlink module.py", "only a link"),
        pytest.param("setval odd.label " + "x" * 70000, "over the limit", id="long"),
    ],
)
def test_a_script_stops_at_a_failure_and_says_where_and_why(odd, line, cause):
    before = odd.as_dict()
    done = script(f"# a title\n\nsetval odd.n 1\n{line}\nsetval odd.n 2\n", status=1)
    assert ("line 4: " in done.stderr, cause in done.stderr) == (True, True)
    assert odd.as_dict() == before | {"n": 1}
    [failure] = logged("CMDFAIL")
    assert (failure.startswith(f'"{line[:20]}'), cause in failure) == (True, True)


def test_text_stays_text_and_names_match_whole(odd):
    names = ["loop1", "loop10", "loop1 b", "$(x);#'q\""]
    loops = [FPS.create(name, odd.module) for name in names]
    text = "two  words; $HOME `x` # 'a' \"b\" \\n é"
    lines = [
        f"setval {name}.n {n}  # a remark\nsetval {name}.label {text}"
        for n, name in enumerate(names)
    ]
    script("\n".join([*lines, "fpsrm loop1"]))
    assert [(loop["n"], loop["label"]) for loop in loops[1:]] == [(1, text), (2, text), (3, text)]
    assert "loop1" not in fpsframe.fps_names()


def test_a_script_as_people_save_it(odd, tmp_path):
    lines = ["\ufeffSETVAL\todd.n   7 ", "", "  # remark", " setval odd.n 8", "setval odd.label x"]
    for ending in ("\r\n", "\r"):
        (tmp_path / "s").write_text(ending.join(lines), newline="")
        assert "line 4 is skipped" in fps("script", "s").stderr
        assert (odd["n"], odd["label"]) == (7, "x")
        odd.update({"n": 0, "label": ""})


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_long_script_is_done_to_its_end_whatever_ends_its_lines(odd, tmp_path, ending):
    # 1024 lines fill one read, but for the last byte of a CRLF.
    remark = "#" * (1024 - len(ending))
    lines = ["#" + remark, *[remark] * 1199, "setval odd.n 7", "setval odd.none 1"]
    (tmp_path / "s").write_text(ending.join(lines), newline="")
    assert "line 1202: " in fps("script", "s", status=1).stderr
    assert odd["n"] == 7


def test_milks_names_for_keys_and_for_nothing(odd):
    loop = FPS.create("m", "mvm", {"option.sname_mask": "old"})
    script("setval m.insname cam\nsetval m.inmasksname NULL\n")
    assert (loop["sname_in"], loop["option.sname_mask"]) == ("cam", "")


def test_queues_go_by_priority_then_by_index(odd):
    lines = (
        "setqindex 5|setval odd.n 5|setqindex 2|setval odd.n 2|queueprio 9 1|setqindex 7|setqprio 3"
    )
    lines += "|setval odd.n 7|setval odd.n 77|setqindex 9|setqprio 0|setval odd.n 9"
    script(lines.replace("|", "\n"))
    assert [int(entry.split()[-1]) for entry in logged("SETVAL")] == [7, 77, 2, 5, 9]
    assert (
        "line 2: rescan: queue 0 is still paused" in script("setqprio 0\nrescan\n", status=1).stderr
    )


@pytest.mark.parametrize("wait", ["runwait odd", "waitonrunON"])
def test_a_wait_holds_only_its_own_queue(odd, wait):
    odd.run_start()
    script(f"{wait}\nsetval odd.n 1\nwaitonrunOFF\nsetqindex 1\nsetval odd.gain 1\nrunstop odd\n")
    assert [entry.split()[0] for entry in logged("SETVAL")] == ["odd.gain", "odd.n"]


def test_exit_lets_the_other_queues_of_a_script_finish(odd):
    odd.run_start()
    script("setqindex 1\nrunstop odd\nsetval odd.n 1\nsetqindex 0\nexit\nsetval odd.gain 1\n")
    assert (odd["n"], odd["gain"]) == (1, 0)


def test_waitonconf_waits_for_a_check_under_way(odd):
    odd["procinfo.triggersname"] = "missing"
    with server():
        send("confwupdate odd\nsetqindex 1\nwaitonconfON\nsetval odd.n 1\n")
        until(lambda: odd["n"] == 1)
        assert len(logged("CMDFAIL")) == 1


def test_the_server_reports_failures_and_goes_on(odd):
    with server() as process:
        assert "another controller" in fps("serve", "--fifo", "fifo", status=1).stderr
        send("setval odd.nope 1\nfwrval odd.n no/folder/file\nsetval odd.ga")
        until(lambda: len(logged("CMDFAIL")) == 2)
        send("in 0.3\n")
        until(lambda: odd["gain"] == 0.3)
        os.mkfifo("reply")
        send("fwrval odd.gain reply\n")
        with open("reply") as reply:
            assert reply.read().endswith(" odd.gain FLOAT64 0.3\n")
        send("setval odd.n 1\n" * 6000 + "exit\n")
        assert (process.wait(60), len(logged("SETVAL"))) == (0, 6001)
        assert re.findall(r"^line (\d)", process.stderr.read(), re.MULTILINE) == ["1", "2"]
    assert not os.path.exists("fifo")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_server_leaves_no_fifo_to_block_its_senders(odd, number):
    with server() as process:
        process.send_signal(number)
        until(lambda: not os.path.exists("fifo"))
    assert "not a FIFO" in fps("serve", "--fifo", "module.py", status=1).stderr


@pytest.mark.parametrize("how", ["paused", "silent"])
def test_runstop_ends_a_loop_that_is_paused_or_has_no_frames(odd, scale, how):
    script("setval scale.procinfo.triggermode 1\nrunstart scale\n")
    pid = scale.processinfo.record
    scale.pause() if how == "paused" else None
    script("runstop scale\n")
    assert (scale.processinfo.state, pid.process()) == ("stopped", None)


def test_runwait_ends_when_run_is_killed(odd):
    odd.run_start()
    with server():
        send("runwait odd\nsetval odd.n 1\n")
        until(lambda: "CMDRCV [runwait odd]" in logged("DEBUG"))
        os.kill(odd.processinfo.pid, signal.SIGKILL)
        until(lambda: odd["n"] == 1)
        assert "crashed" in logged("CMDFAIL")[0]


def test_a_start_is_checked_afresh_after_conf_is_killed(odd, scale, folder):
    script("confstart scale\nconfwupdate scale\n")
    os.kill(scale.conf_processinfo.pid, signal.SIGKILL)
    Stream("cam").remove()
    for verb in ("runstart", "confwupdate"):
        assert "no stream 'cam'" in script(f"{verb} scale\n", status=1).stderr
    assert (scale.processinfo.state, logged("FPSCTRL")[2:]) == ("stopped", [])
    fps("clean")
    assert not (folder / "scale.fpsf-conf").exists()


def test_milks_variables_choose_the_log(odd, folder, monkeypatch, tmp_path):
    (tmp_path / "s").write_text("getval odd.n\n")
    monkeypatch.setenv("MILK_FPS_LOGOUTPUT", "")
    run_script("s")
    assert not list(folder.glob("fpslog.*"))
    monkeypatch.setenv("MILK_FPS_LOGFILE", "log")
    run_script("s")
    assert logged("GETVAL") == ["odd.n INT64 0"]


WORDS = st.sampled_from(
    ["setval", "getval", "queueprio", "setqindex", "odd", "odd.gain", "odd.", "-1", "#"]
)


@given(st.lists(st.lists(WORDS | st.text(max_size=4), max_size=4), max_size=4))
def test_any_text_runs_or_fails_with_its_line(odd, tmp_path, lines):
    (tmp_path / "s").write_text("\n".join(map(" ".join, lines)), errors="replace")
    try:
        run_script("s")
    except FpsError as error:
        assert re.match(r"line \d+: (?!.*\b\w+Error: )", str(error))  # noqa: PT017
    assert odd["gain"] <= 1


def test_the_examples(tmux, tmp_path, folder):
    (tmp_path / "fps").write_text(f'#!/bin/sh\nexec {" ".join(FPS_COMMAND)} "$@"\n')
    (tmp_path / "fps").chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    subprocess.run([EXAMPLES / "session.sh"], env=environment, stdin=subprocess.DEVNULL, check=True)

    def shown(pane):
        return "\n".join(tmux("capture-pane", "-p", "-t", f"=fpsframe-example:.{{{pane}}}"))

    until(lambda: "3 running" in shown("left") and "starting" in shown("right"))
    assert fps("script", EXAMPLES / "commands.fpscmd").stdout == "camera.tilt FLOAT64 1.5\n"
    until(lambda: "stopped on request" in shown("right"))
    fps("wait", "tilt", "--frames", 3)
    assert sum(Stream("tilt").read()[0] ** 2) ** 0.5 == pytest.approx(1.5, abs=0.03)
    assert Stream("tilt_ave").cnt0 >= 100
    subprocess.run([EXAMPLES / "session.sh", "down"], env=environment, check=True)
    assert (os.listdir(folder), tmux("list-sessions")) == ([], [])
