"""modalfilter, dmcomb and acquire, as running loops, against their formulas in float64."""

import numpy as np
import pytest
from support import answer, fps, relative_error, until

from fpsframe import FPS, FpsError, Refused, Stream, call, read_image, write_image


def started(module, values):
    loop = FPS.create(module, module, {"sname_out": "out", **values})
    loop.run_start()
    return loop, Stream("out")


def send_and_await(loop, source, frame):
    """For a frame that may give no output."""
    before = loop.processinfo.loopcnt
    source.write(np.broadcast_to(frame, source.shape))
    until(lambda: loop.processinfo.loopcnt > before)


def test_the_integrator_follows_its_formula(rng):
    errors = Stream.create("errors", (1, 37))
    per_mode = {key: rng.uniform(0.2, 1, 37) for key in ("gainfact", "multfact", "limitfact")}
    per_mode["zeropoint"] = rng.normal(size=37)
    values = {f"sname_{key}": Stream.create(key, data=data).name for key, data in per_mode.items()}
    loop, out = started("modalfilter", {"sname_in": "errors", "loopON": True, **values})
    state = np.zeros(37)
    for gain, mult, limit in rng.uniform(0.1, 1, (30, 3)):
        loop.update({"loopgain": gain, "loopmult": mult, "looplimit": limit})
        error = rng.normal(size=37).astype(np.float32)
        state *= mult * per_mode["multfact"]
        state += gain * per_mode["gainfact"] * (per_mode["zeropoint"] - error)
        limits = limit * per_mode["limitfact"]
        clipped, state = np.sum(abs(state) > limits), np.clip(state, -limits, limits)
        assert relative_error(answer(errors, out, error), state) < 1e-6
        assert loop["status.clipped"] == clipped


def test_the_loop_starts_open_holds_when_opened_and_can_be_zeroed():
    errors = Stream.create("errors", 3)
    loop, out = started("modalfilter", {"sname_in": "errors", "loopgain": 0.25, "loopmult": 1})
    send_and_await(loop, errors, 1)
    assert (out.cnt0, "open" in loop.processinfo.message) == (0, True)
    loop["loopON"] = True
    assert answer(errors, out, 1).tolist() == [-0.25] * 3
    loop["loopON"] = False
    send_and_await(loop, errors, 1)
    loop["loopON"] = True
    assert (answer(errors, out, 1).tolist(), out.cnt0) == ([-0.5] * 3, 2)
    loop["loopZERO"] = True
    assert (out.wait(5).tolist(), loop["loopZERO"]) == ([0] * 3, False)
    assert answer(errors, out, 1).tolist() == [-0.25] * 3


def test_nothing_that_is_not_finite_reaches_the_integrator():
    errors, gains = Stream.create("errors", 3, "float64"), Stream.create("gains", data=np.ones(3))
    values = {"sname_gainfact": "gains", "loopgain": 0.5, "loopmult": 1, "loopON": True}
    loop, out = started("modalfilter", {"sname_in": "errors", **values})
    for bad in (np.nan, np.inf, -np.inf):
        send_and_await(loop, errors, [1, bad, 1])
    gains.write([1, np.nan, 1])
    send_and_await(loop, errors, 1)
    assert (out.cnt0, loop["status.nonfinite"]) == (0, 4)
    gains.write(np.ones(3))
    assert answer(errors, out, [1e300, -1e300, 1]).tolist() == [-1, 1, -0.5]
    assert answer(errors, out, [-1, 1, 0]).tolist() == [-0.5, 0.5, -0.5]
    assert np.isfinite(loop["status.error"])
    until(lambda: "4 frames dropped" in loop.processinfo.message)


def test_a_restart_goes_on_from_the_last_commands_and_a_lower_limit_needs_no_frame():
    errors = Stream.create("errors", 2)
    values = {"sname_in": "errors", "loopgain": 0.5, "loopmult": 1, "loopON": True}
    loop, out = started("modalfilter", values)
    answer(errors, out, [1, 0.125])
    loop.run_stop()
    loop.run_start()
    assert answer(errors, out, [1, 0.125]).tolist() == [-1, -0.125]
    loop["looplimit"] = 0.25
    assert out.wait(20).tolist() == [-0.25, -0.125]


def test_a_limit_that_keeps_being_lowered_needs_no_frame_either():
    errors = Stream.create("errors", 1)
    loop, out = started("modalfilter", {"sname_in": "errors", "loopgain": 1, "loopON": True})
    assert answer(errors, out, -1) == 1

    def has_clipped_twice():
        loop["looplimit"] *= 0.999
        return out.cnt0 > 2

    until(has_clipped_twice)
    loop["looplimit"] = 2**-20
    until(lambda: out.read() == 2**-20)


def test_the_integrator_keeps_the_shape_of_a_mirrors_channel():
    Stream.create("errors", (1, 12))
    Stream.create("out", (3, 4))
    assert started("modalfilter", {"sname_in": "errors"})[1].shape == (3, 4)


@pytest.fixture
def channels():
    return {name: Stream.create(name, (3, 4)) for name in ("loop", "flat", "poke", "more")}


def start_mirror(**values):
    keys = {"sname_in": "loop", "sname_flat": "flat", "sname_poke": "poke", "sname_extra3": "more"}
    loop, out = started("dmcomb", keys | values)
    until(lambda: out.cnt0)
    out.read()
    return loop, out


def test_the_mirror_follows_every_channel_and_its_stroke(channels, rng):
    channels["flat"].write(np.full((3, 4), 0.25))
    loop, out = start_mirror(offset=2)
    assert np.all(out.read() == 2.25)
    for channel in [*channels.values()] * 3:
        found = answer(channel, out, rng.normal(0, 0.6, (3, 4)))
        total = sum(other.read().astype(float) for other in channels.values())
        assert relative_error(found, np.clip(total, -1, 1) + 2) < 1e-6
        assert loop["status.clipped"] == np.sum(abs(total) > 1)
    loop["stroke"] = 0.125
    assert relative_error(out.wait(5), np.clip(total, -0.125, 0.125) + 2) < 1e-6
    assert out.cnt0 == 14
    for name in channels:
        Stream.create(name, (3, 4))
    until(lambda: np.all(out.read() == 2))


def test_a_channel_that_is_not_finite_counts_as_it_last_was(channels):
    loop, out = start_mirror()
    answer(channels["poke"], out, 0.25)
    assert np.all(answer(channels["poke"], out, np.nan) == 0.25)
    assert np.all(answer(channels["loop"], out, 0.5) == 0.75)
    assert np.all(answer(channels["poke"], out, 0) == 0.5)
    assert loop["status.nonfinite"] == 2


@pytest.mark.parametrize(
    ("module", "values", "cause"),
    [
        ("dmcomb", {"sname_poke": "turned"}, r"sname_poke: .*\(4, 3\) does not fit \(3, 4\)"),
        ("dmcomb", {"sname_poke": "loop"}, "would be added twice"),
        ("modalfilter", {"sname_gainfact": "five"}, r"sname_gainfact: .*\(5,\) does not fit"),
        ("acquire", {"sname_dark": "turned"}, r"sname_dark: .*\(4, 3\) is not that of a frame"),
    ],
)
def test_streams_that_do_not_fit_are_named(channels, module, values, cause):
    Stream.create("turned", (4, 3))
    Stream.create("five", 5)
    with pytest.raises(Refused, match=cause):
        started(module, {"sname_in": "loop", **values})


def test_a_channel_is_made_from_the_command_line():
    fps("stream", "create", "poke", 3, 4)
    Stream("poke").write(np.ones((3, 4)))
    fps("stream", "create", "poke", 3, 4)
    assert "exists already as float32 (3, 4)" in fps("stream", "create", "poke", 5, status=1).stderr
    assert Stream("poke").read().all()


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_acquire_follows_its_formula_on_a_real_pyramid(data, rng, dtype):
    ref = read_image(data / "real/matrices/scexao_wfsref.fits").data
    mask, flat = np.float32(ref > ref.mean() / 2), rng.uniform(0.9, 1.1, ref.shape)
    dark = np.where(mask, rng.uniform(90, 110, ref.shape), np.nan)
    known = {"dark": dark, "flat": flat, "mask": mask, "ref": ref}
    values = {f"sname_{key}": Stream.create(key, data=image).name for key, image in known.items()}
    cam = Stream.create("cam", ref.shape, dtype)
    _, out = started("acquire", {"sname_in": "cam", "normfloor": 2, **values})
    frame = rng.poisson(100 + 3e6 * ref.clip(0))
    lit = np.where(mask, (frame - dark) * flat, 0)
    exact = (lit / (lit.sum() + 2 * ref.size) - ref) * mask
    assert relative_error(answer(cam, out, frame), exact) < 1e-5
    assert relative_error(Stream("out_flux").read(), lit.sum()) < 1e-6


def test_acquire_takes_a_dark_and_a_reference_and_drops_bad_frames(rng):
    cam = Stream.create("cam", (25, 27))
    loop, out = started("acquire", {"sname_in": "cam", "refframes": 2})
    dark, star = rng.uniform(5, 9, (25, 27)), rng.uniform(50, 90, (25, 27))
    for action, frames in (("takedark", (dark - 1, dark + 1)), ("takeref", (dark + star,) * 2)):
        loop[action] = True
        for frame in (np.nan, *frames):
            send_and_await(loop, cam, frame)
    until(lambda: "took a new ref" in loop.log())
    assert relative_error(Stream("out_dark").read(), dark) < 1e-6
    assert relative_error(Stream("out_ref").read(), star / star.sum()) < 1e-6
    out.read()
    send_and_await(loop, cam, dark - 1)
    assert (out.cnt0, loop["status.faint"], loop["status.nonfinite"]) == (out.seen, 1, 2)
    assert abs(answer(cam, out, dark + 3 * star)).max() < 1e-7
    for _ in range(30):
        send_and_await(loop, cam, rng.normal(dark, 2))
    assert loop["status.faint"] == 31
    Stream.create("cam", data=dark + 2 * star)
    assert abs(out.wait(20)).max() < 1e-7
    Stream.create("cam", (2, 2))
    with pytest.raises(FpsError, match=r"was taken is \(25, 27\), not \(2, 2\)"):
        loop.wait(20)


def test_acquires_flux_serves_as_intot_in_a_chain(rng):
    cam, modes = Stream.create("cam", (5, 7)), rng.normal(size=(3, 5, 7))
    Stream.create("modes", data=modes)
    FPS.create("a", "acquire", {"sname_in": "cam", "sname_out": "signal", "normalize": False})
    streams = {"sname_in": "signal", "sname_modes": "modes", "sname_outmodesval": "out"}
    streams |= {"option.sname_intot": "signal_flux", "procinfo.after": "a"}
    FPS.create("m", "mvm", streams).run_start()
    out = Stream("out")
    for frame in rng.uniform(1, 9, (5, 5, 7)):
        exact = np.tensordot(modes, frame / frame.sum())
        assert relative_error(answer(cam, out, frame), exact) < 1e-5


def test_a_series_of_errors_is_integrated_from_a_file(tmp_path):
    write_image(tmp_path / "errors.fits", np.ones((4, 1, 3), np.float32))
    files = {"sname_in": tmp_path / "errors.fits", "sname_out": tmp_path / "out.npy"}
    for _ in range(2):
        call("modalfilter", files | {"loopON": True, "loopgain": 0.125, "loopmult": 1})
    assert np.load(tmp_path / "out.npy")[:, 0, 0].tolist() == [-0.125, -0.25, -0.375, -0.5]
