"""What one user can and cannot do to another's system."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import pytest
from support import EXAMPLES, FPS_COMMAND, python, until
from users import as_user

from fpsframe import FPS, Stream

pytestmark = pytest.mark.root
OWNER, COLLEAGUE, STRANGER, TEAM = 61001, 61002, 61003, 61000
MVM = ("mvm", "sname_in=x", "sname_modes=modes", "sname_outmodesval=y")


def run_by(uid, *command, status=0):
    words = [*as_user(uid, None if uid == STRANGER else TEAM), *map(str, command)]
    done = subprocess.run(words, capture_output=True, text=True, cwd="/")
    assert done.returncode == status, done.stderr
    return done


def fps_by(uid, *words, status=0):
    done = run_by(uid, *FPS_COMMAND, *words, status=status)
    assert "Traceback" not in done.stderr
    return done


@pytest.fixture
def shared(folder):
    os.chown(folder, OWNER, TEAM)
    folder.chmod(0o2770)
    return folder


@pytest.fixture
def commons():
    """Like /tmp."""
    path = Path(tempfile.mkdtemp())
    path.chmod(0o1777)
    yield path
    shutil.rmtree(path)


def give(path, uid):
    os.chown(path, uid, uid, follow_symlinks=False)
    return path


def test_a_private_folder_is_closed_to_others(folder):
    give(folder, OWNER)
    fps_by(OWNER, "create", "m", *MVM, "option.twait=7")
    for words in (["get", "m.option.twait"], ["set", "m.option.twait", "1"], ["rm", "m"], ["ps"]):
        done = fps_by(COLLEAGUE, *words, status=1)
        assert "denied" in done.stderr or "no FPS" in done.stderr
    # Even if the folder is opened later, what was made in private stays so.
    folder.chmod(0o755)
    assert "denied" in fps_by(COLLEAGUE, "get", "m.option.twait", status=1).stderr
    assert FPS("m")["option.twait"] == 7


def test_two_of_a_group_share_a_system_and_a_third_does_not(shared):
    x = Stream.create("x", data=np.ones(3, np.float32))
    Stream.create("modes", data=np.eye(3, dtype=np.float32))
    fps_by(OWNER, "create", "m", *MVM)
    fps_by(OWNER, "runstart", "m")
    for words in (["set", "m.option.twait", "5"], ["pause", "m"], ["resume", "m"], ["logs", "m"]):
        fps_by(COLLEAGUE, *words)
    assert "denied" in fps_by(STRANGER, "runstop", "m", status=1).stderr
    assert " running " in fps_by(COLLEAGUE, "ps").stdout

    info = FPS("m").processinfo
    os.kill(info.pid, signal.SIGSTOP)
    assert "only the owner" in fps_by(COLLEAGUE, "runstop", "m", status=1).stderr
    os.kill(info.pid, signal.SIGCONT)
    until(lambda: info.state == "stopped")
    fps_by(COLLEAGUE, "runstart", "m")
    y = Stream("y")
    x.write([1, 2, 3])
    assert y.wait(20).tolist() == [[1, 2, 3]]
    fps_by(OWNER, "rm", "--force", "m")
    assert not list(shared.glob("m.*"))


def test_a_colleagues_module_file_never_runs_as_us(shared, commons):
    trap = commons / "trap.py"
    mark = f"import os; open(f'{commons}/ran-as-{{os.getuid()}}', 'w').close()\n"
    trap.write_text(mark + (EXAMPLES / "scale.py").read_text())
    fps_by(COLLEAGUE, "create", "t", give(trap, COLLEAGUE), "sname_in=x", "sname_out=y")
    for words in (["runstart", "t"], ["confstart", "t"], ["snapshot", commons / "all.toml"]):
        assert "only its creator" in fps_by(OWNER, *words, status=1).stderr
    for words in (["list"], ["show", "t"], ["save", "t", commons / "t.toml"]):
        fps_by(OWNER, *words)
    assert "names no module" in fps_by(OWNER, "load", "u", commons / "t.toml", status=1).stderr
    assert [path.name for path in commons.glob("ran-as-*")] == [f"ran-as-{COLLEAGUE}"]


def test_what_is_saved_names_our_own_file_whatever_the_block_says(shared, commons):
    ours = Path(shutil.copy(EXAMPLES / "scale.py", commons / "ours.py"))
    fps_by(OWNER, "create", "s", ours)
    block = shared / "s.fpsf"
    block.write_bytes(block.read_bytes().replace(b"ours.py", b"trap.py"))
    fps_by(OWNER, "save", "s", commons / "s.toml")
    assert tomllib.loads((commons / "s.toml").read_text())["fpsframe"]["module"] == str(ours)


def test_a_colleagues_link_does_not_lead_to_a_private_stream(shared, commons):
    secret = commons / "secret.im.shm"
    Stream.create("cam", data=np.ones(3))
    shutil.copy(shared / "cam.im.shm", secret)
    give(secret, OWNER).chmod(0o600)
    links = {"bait": (secret, COLLEAGUE), "own": (secret, OWNER), "relay": ("bait.im.shm", OWNER)}
    for name, (target, uid) in (links | {"alias": ("cam.im.shm", COLLEAGUE)}).items():
        (shared / f"{name}.im.shm").symlink_to(target)
        give(shared / f"{name}.im.shm", uid)
    for name in ("own", "alias"):
        fps_by(OWNER, "stream", "save", name, commons / "out.npy")
    for words in (["save", "relay", commons / "no.npy"], ["load", commons / "out.npy", "bait"]):
        assert "another user's link" in fps_by(OWNER, "stream", *words, status=1).stderr


def test_a_forged_record_does_not_aim_a_stop_at_another_process(scale, monkeypatch):
    from fpsframe.launch import control
    from fpsframe.processes import kernel_view
    from fpsframe.processinfo.record import ACTIVE

    monkeypatch.setattr(control, "_ESCALATION", ((None, 0), (signal.SIGKILL, 0.2)))
    scale.run_start()
    scale.run_stop()
    status = scale.processinfo.record.status
    with python("input()") as bystander:
        status.pid, status.start_ticks = bystander.pid, kernel_view(bystander.pid).start_ticks
        status.loopstat = ACTIVE
        with pytest.raises(TimeoutError):
            scale.run_stop()
        assert bystander.poll() is None


def test_a_colleagues_program_or_compiled_code_is_not_taken(shared, commons):
    module = commons / "runs.py"
    module.write_text(
        "from fpsframe import Module, compiled, param\n"
        "module = Module('', {'program': param.path('', type='EXECFILENAME')})\n"
        "module.run(print)\n"
        "one = compiled(lambda: 1)\n"
    )
    give(module, OWNER)
    (commons / "__pycache__").mkdir()
    (commons / "__pycache__").chmod(0o1777)
    program = give(Path(shutil.copy(shutil.which("true"), commons)), COLLEAGUE)
    fps_by(OWNER, "create", "r", module, f"program={program}")
    assert "another user's" in fps_by(OWNER, "runstart", "r", status=1).stderr

    use = f"import sys; sys.path.append('{commons}'); from runs import one; one()"
    command = (sys.executable, "-B", "-c", f"{use}; print(sum(one.stats.cache_hits.values()))")
    hits = [run_by(uid, *command).stdout for uid in (COLLEAGUE, COLLEAGUE, OWNER)]
    assert hits == ["0\n", "1\n", "0\n"]
