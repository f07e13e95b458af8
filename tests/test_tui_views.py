"""The processes, the streams and the pipeline."""

import gc
import itertools
import re
import shutil

import numpy as np
import pytest
from fpsframe.tui import flow, frames, rates
from fpsframe.tui.flow import Wiring
from fpsframe.tui.look import Span
from fpsframe.tui.widgets.chart import envelope
from fpsframe.tui.widgets.heatmap import resampled
from support import EXAMPLES, sharing_files
from textual.widget import Widget
from tui_support import SMALL, driven, panel

import fpsframe
from fpsframe import FPS, Stream, wording

BRAILLE = "[⠁-⣿]"


def brightest_cell(operator):
    """Where it is in the heat map, as fractions of the width and the height; None if undrawn."""
    strips = operator.inside("HeatMap")
    cells = [
        (max(sum(style.bgcolor.triplet), sum(style.color.triplet)), x, y)
        for y, strip in enumerate(strips)
        for x, style in enumerate(part.style for part in strip for _ in part.text)
        if style and style.color and style.bgcolor and not re.search(r"\d", strip.text)
    ]
    _, x, y = max(cells, default=(0, 0, 0))
    return (
        (x / strips[0].cell_length, y / len(strips))
        if len({cell[0] for cell in cells}) > 1
        else None
    )


@driven
async def test_a_chain_of_loops_is_seen_as_processes_streams_and_a_pipeline(scale):
    clock = {"procinfo.triggermode": "delay", "procinfo.triggerdelay": 0.01}
    scale.update(clock | {"procinfo.taskset": "0"})
    loops = {"scale": scale}
    for name, source, sink in (("second", "out", "mid"), ("third", "mid", "end")):
        values = {"sname_in": source, "sname_out": sink}
        loops[name] = FPS.create(name, EXAMPLES / "scale_compiled.py", values)
    for loop in loops.values():
        loop.run_start()
    rate = r"(9\d\.\d|10\d)"
    async with panel() as operator:
        await operator.press("down", "3")
        pids = {name: loop.processinfo.pid for name, loop in loops.items()}
        await operator.sees(rf"scale +{pids['scale']} +● running .* \d+\.\d +normal +0 .*delay")
        await operator.sees(rf"▌second +{pids['second']} +● running +{rate} .*out \(semaphore \d")
        await operator.sees(BRAILLE)

        await operator.press("4")
        await operator.sees(rf"mid +4x6 +float32 +{rate} +\d+ +second +third")

        await operator.press("5")
        await operator.sees(rf"▶ scale +● running +{rate} .* cam\s*\n.└─≋ out .*\n.  └─▶ second")
        await operator.press("end")
        found = await operator.sees(r"second ([\d.]+) \+ third ([\d.]+) = ([\d.]+) µs")
        second, third, total = map(float, found.groups())
        assert second + third == pytest.approx(total, rel=0.02)
        # With a stage at rest, no total is claimed.
        loops["second"].pause()
        await operator.sees(r"▶ third +● running +0 +- +- +- ")

        await operator.press("3", "up", "down")
        figures = loops["second"].processinfo.timings()
        for spread in (figures.latency, figures.execution):
            await operator.sees("p50 {}  p99 {}  max {}".format(*map(wording.figure, spread)))
        await operator.press("v")
        await operator.sees("interval µs, histogram")


@driven
async def test_the_heat_map_follows_the_frames_and_touches_nothing(folder):
    image = np.zeros((300, 300), np.uint16)
    image[20, 280] = 900
    spot = Stream.create("spot", data=image, keywords={"EXPTIME": (0.5, "seconds")})
    async with panel(SMALL) as operator:
        before = sharing_files(folder)
        await operator.press("4")
        await operator.sees("min 0 +max 900[^$]*mean 0.01 [^$]*EXPTIME 0.5 +seconds")
        x, y = await operator.until(lambda: brightest_cell(operator))
        assert x > 0.8
        assert y < 0.2
        assert sharing_files(folder) == before
        spot.write(image.T)
        await operator.until(lambda: brightest_cell(operator) not in (None, (x, y)))
        x, y = brightest_cell(operator)
        assert x < 0.2
        assert y > 0.7

        Stream.create("spot", data=np.array([1, np.nan, 3, -7], np.float32))
        await operator.sees("1 values are not finite")
        await operator.sees(BRAILLE)
        await operator.press("ctrl+e", "y")
        await operator.sees("There is no stream yet")
        assert fpsframe.stream_names() == []


@driven
async def test_a_cube_is_shown_slice_by_slice_and_with_all_its_keywords():
    cube, keywords = np.arange(3.0)[:, None, None] * np.ones((3, 5, 5)), {"A": 1, "B": 2, "C": 3}
    Stream.create("cube", data=cube, keywords=keywords | {"D": 4, "E": 5, "LAST": 6})
    async with panel(SMALL) as operator:
        await operator.press("4")
        await operator.sees("cube, slice 0")
        await operator.sees("i shows the rest")
        await operator.press("i")
        await operator.sees("LAST 6")
        await operator.press("escape", "[")
        await operator.sees("cube, slice 2[^$]*min 2 ")
        await operator.press("enter")
        await operator.sees_no("dtype")


async def look_at_every_stream(operator):
    await operator.press("4")
    for name in fpsframe.stream_names():
        await operator.sees(f"─ {re.escape(name)}[ ,][^$]*(min -?\\d|not finite)")
        await operator.until(lambda name=name: operator.screen.count(f"─ {name}") == 2)
        await operator.press("down")


@driven
async def test_streams_that_milk_wrote_are_shown(data, folder):
    files = {path.name: path for path in sorted(data.rglob("*_kw.im.shm"))}
    files |= {path.name: path for path in sorted(data.rglob("i16_rolling.im.shm"))}
    assert len(files) >= 2
    for name, path in files.items():
        shutil.copyfile(path, folder / name)
    for name in fpsframe.stream_names():
        with Stream(name) as stream:
            details = fpsframe.stream_details(name)
            assert {key: value for key, (value, _) in details.keywords.items()} == stream.keywords
    async with panel() as operator:
        await look_at_every_stream(operator)


@driven
async def test_awkward_values_and_tiny_terminals_break_nothing(scale):
    awkward = {
        "nan": np.full(9, np.nan),
        "huge": np.array([-1.7e308, 1.7e308, np.inf]),
        "hugeimage": np.array([[-1.7e308, 1.7e308], [np.nan, -np.inf]]),
        "tiny": np.array([0, 5e-324]),
        "flat": np.full(9, 2**63 + 1, np.uint64),
        "zero": np.zeros((9, 9), np.int8),
        "one": np.ones(1, np.float16),
        "complex": np.ones((5, 700), np.complex64),
    }
    for name, values in awkward.items():
        Stream.create(name, data=values)
    async with panel((120, 30)) as operator:
        await look_at_every_stream(operator)
        for size, view in itertools.product([(20, 5), (3, 2)], "12345"):
            await operator.pilot.resize_terminal(*size)
            await operator.press(view, "down")
        await operator.pilot.resize_terminal(*SMALL)
        await operator.press("1")
        await operator.sees("▌scale")


@pytest.mark.parametrize(
    ("shape", "kind", "drawn"),
    [
        ((1, 1), "value", (1, 1)),
        ((7,), "lines", (1, 7)),
        ((7, 1), "lines", (1, 7)),
        ((50, 2), "lines", (2, 50)),
        ((4, 6), "image", (4, 6)),
        ((3, 8, 9), "image", (8, 9)),
    ],
)
def test_the_shape_chooses_the_picture(shape, kind, drawn):
    Stream.create("s", shape)
    frame = frames.take("s", None)
    assert (frame.kind, frame.values.shape) == (kind, drawn)


def test_shrinking_loses_no_peak(rng):
    values = rng.normal(size=(211, 307))
    assert resampled(values, 40, 40).max() == values.max()
    _, kept = envelope(values.ravel(), 50)
    assert (len(kept), kept.min(), kept.max()) == (100, values.min(), values.max())


def test_a_closed_loop_is_drawn_once_round():
    loops = {
        "sense": Wiring("wfs", ["wfs", "dark"], ["modes"]),
        "plant": Wiring("modes", ["modes"], ["wfs"]),
        "log": Wiring(None, ["modes"], []),
    }
    assert [(node.branch + node.name, node.kind) for node in flow.nodes(loops)] == [
        ("log", "loop"),
        ("wfs", "stream"),
        ("└─sense", "loop"),
        ("  └─modes", "stream"),
        ("    ├─plant", "loop"),
        ("    │ └─wfs", "again"),
        ("    └─log", "reader"),
    ]


@pytest.mark.parametrize("hertz", [0.2, 7, 3000])
def test_a_rate_is_unknown_then_true_then_zero(hertz, monkeypatch):
    meter, told = rates.Meter(), []
    for now in np.arange(100, 160, 0.5):
        monkeypatch.setattr(rates, "monotonic", lambda now=now: now)
        frames_so_far = int(min(now, 130) * hertz)
        told.append(meter.rate(frames_so_far, frames_so_far / hertz))
    assert (told[0], told[-1]) == (None, 0)
    assert told[20:60] == pytest.approx([hertz] * 40)


@driven
async def test_a_histogram_shows_a_single_late_step():
    async with panel(SMALL) as operator:
        await operator.press("3")
        await operator.sees("histogram")
        chart = operator.app.view.query("Chart")[1]
        chart.histogram(Span("late"), np.array([10.0] * 4000 + [1000.0]))
        await operator.sees("[▄█] {8,}[▄█]")


@driven
async def test_changing_views_keeps_no_old_widgets(scale):
    def widgets():
        gc.collect()
        return sum(issubclass(type(found), Widget) for found in gc.get_objects())

    async with panel(SMALL) as operator:
        counts = []
        for _ in range(4):
            await operator.press(*"23451")
            await operator.pilot.pause()
            counts.append(widgets())
        assert counts[-1] < counts[1] + 40  # each view's keys are about 16
