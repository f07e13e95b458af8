"""The manual's commands and examples run as they are written."""

import os
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
from ranks_support import LEAVE
from support import EXAMPLES, ROOT, answer, speckle

from fpsframe import FPS, Stream, read_image, write_image

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    found = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in found if not code.startswith("make ")]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_a_pages_examples_run(page, tmp_path, rng, monkeypatch, request):
    if page.name == "mpi.md":
        request.getfixturevalue("mpirun")
        for variable, value in LEAVE.items():
            monkeypatch.setenv(variable, value)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    write_image(tmp_path / "response.fits", rng.random((5, 8, 8), np.float32))
    write_image(tmp_path / "frame.fits", rng.random((8, 8), np.float32))
    spots = np.kron(np.ones((8, 8)), np.outer(*[np.hanning(22) ** 8] * 2))
    (tmp_path / "frames").mkdir()
    pictures = {"reference.fits": spots, "star.fits": np.roll(spots, 1), "pupil.fits": spots}
    pictures |= {f"frames/{n}.tif": speckle((99, 99), (n, 0)) for n in (1, 2)}
    for name, picture in (pictures | {"base.tif": speckle((99, 99))}).items():
        write_image(tmp_path / name, np.uint16(1267 + 200 * picture))
    (tmp_path / "examples").symlink_to(EXAMPLES)
    Stream.create("cam", (8, 8))
    python = ""
    for language, code in blocks(page):
        # A page's Python blocks build on each other.
        python += code if language == "python" else ""
        command = ["python", "-c", python] if language == "python" else ["bash", "-ec", code]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, code + done.stderr
        if (page.name, language) == ("mpi.md", "sh"):
            assert done.stderr.count("split over") == code.count("mpirun") == 3
        if (page.name, language) == ("dic.md", "python"):
            assert float(done.stdout) == pytest.approx(0.02, rel=1e-3)
    if page.name == "closing-a-loop.md":
        uncorrected, residual = map(float, done.stdout.split()[-2:])
        assert residual < uncorrected / 2
    if page.name == "recording.md":
        assert done.stdout.split()[-1] == "5"
    if page.name == "README.md":
        assert read_image(tmp_path / "out.fits").data.all()
        assert FPS("m").processinfo.loopcnt == 1


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_the_readme_leads_to_every_page():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {file}#{anchor}"
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])


def test_the_references_are_those_of_the_code():
    for page, write in runpy.run_path(ROOT / "docs/generate.py")["PAGES"].items():
        assert (ROOT / "docs" / page).read_text() == write(), "run docs/generate.py"


def test_every_example_is_run_by_a_test():
    files = [*(ROOT / "tests").glob("*.py"), *EXAMPLES.glob("*.*")]
    users = {file: file.read_text() for file in files}
    commands = "".join(code for page in PAGES for _, code in blocks(page))
    for example in EXAMPLES.glob("*.*"):
        others = [text for file, text in users.items() if file != example]
        assert any(example.name in text for text in [commands, *others]), example.name


@pytest.mark.gpu
def test_the_gpu_example(cam):
    values = {"sname_in": "cam", "sname_out": "out", "gain": 3}
    FPS.create("bright", EXAMPLES / "scale_gpu.py", values).run_start()
    assert (answer(cam, Stream("out"), 2) == 6).all()


def test_the_compiled_example_differs_only_in_its_step():
    plain, compiled = (
        (EXAMPLES / name).read_text().rpartition('"""')[2]
        for name in ("scale.py", "scale_compiled.py")
    )
    assert compiled.replace("@compiled\n", "").replace("compiled, ", "") == plain
    assert plain.strip() in (ROOT / "docs/writing-a-module.md").read_text()
