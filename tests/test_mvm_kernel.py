"""`MVM` against the plain float64 formula."""

import numpy as np
import pytest
from fpsframe.modules.mvm import MVM
from hypothesis import given, settings
from hypothesis import strategies as st
from support import plain_mvm, relative_error

from fpsframe import BadInput, NotFound, Refused

PATHS = [
    pytest.param({}, id="cpu"),
    pytest.param({"threads": 3}, id="threads"),
    pytest.param({"gpu": 0, "gpu_path": "graph"}, id="graph", marks=pytest.mark.gpu),
    pytest.param({"gpu": 0, "gpu_path": "resident"}, id="resident", marks=pytest.mark.gpu),
]


@pytest.fixture(params=PATHS)
def path(request):
    return request.param


@settings(max_examples=25)
@given(
    shape=st.tuples(st.integers(1, 40), st.integers(1, 9), st.integers(1, 30)),
    axmode=st.integers(0, 1),
    options=st.sets(st.sampled_from(["mask", "refin", "refout", "modenorm", "intot", "dead"])),
    dtype=st.sampled_from(["uint8", "int16", "uint32", "float16", "float32", ">f8"]),
)
def test_every_option_matches_float64(gpu, shape, axmode, options, dtype):
    rng = np.random.default_rng(shape)
    modes = rng.random(shape, np.float32)
    in_shape, out_shape = (shape[:1], shape[1:]) if axmode else (shape[1:], (1, shape[0]))
    if "dead" in options:
        modes[1::3] = modes[:, :, 1::2] = 0
    mask = rng.random(shape[1:]) > 0.3
    mask[0, 0] = True
    values = {
        "mask": mask,
        "refin": -rng.random(in_shape),
        "refout": rng.random(out_shape),
        "modenorm": True,
    }
    chosen = {name: value for name, value in values.items() if name in options}
    x, intot = rng.integers(1, 100, in_shape).astype(dtype), 3.7 if "intot" in options else 1
    with MVM(modes, gpu, axmode=axmode, **chosen) as kernel:
        out = kernel(x, intot)
    assert (out.shape, out.dtype) == (out_shape, np.float32)
    assert relative_error(out, plain_mvm(modes, x, axmode=axmode, intot=intot, **chosen)) < 1e-5


@pytest.mark.parametrize("shape", [(1, 5), (3, 77), (4, 16), (7, 33), (15, 70001)])
def test_a_frame_that_is_read_in_place_ends_where_it_ends(rng, path, shape):
    modes, memory = rng.random(shape, np.float32), np.full(shape[1] + 40, np.nan, np.float32)
    frame = memory[3 : 3 + shape[1]]
    with MVM(modes, **path) as kernel:
        for intot in (1, 1, 2, 1):
            frame[:] = rng.random(shape[1])
            exact = plain_mvm(modes, frame, intot=intot)
            assert relative_error(kernel(frame, intot), exact) < 1e-5


@pytest.mark.parametrize(
    "shape", [(1, 1), (7, 33), (931, 3907), (2, 40001), (30001, 5), (600, 14400), (2300, 13001)]
)
@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_odd_sizes_on_fresh_frames(path, shape, precision, rng):
    modes = rng.standard_normal(shape, np.float32)
    if precision == "float16":
        # Exactly storable, yet far below float16's own range.
        modes = modes.astype(np.float16).astype(np.float32) * 2.0**-40
    frames = rng.standard_normal((10, shape[1]), np.float32)
    exact = frames.astype(float) @ modes.astype(float).T
    with MVM(modes, precision=precision, **path) as kernel:
        assert relative_error([kernel(frame) for frame in frames], exact) < 1e-5
        assert kernel.path == path.get("gpu_path", "cpu")


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shape", [(1031, 8209), (7, 1_200_011), (8200, 1025)])
def test_matrices_that_are_too_large_for_the_cache(shape, threads, rng):
    # Small whole numbers, which float16 holds and float32 adds exactly.
    modes, x = (rng.integers(-2, 3, size).astype(np.float32) for size in (shape, shape[1]))
    for precision in ("float32", "float16"):
        with MVM(modes, precision=precision, threads=threads) as mvm:
            for _ in range(2):  # each way
                np.testing.assert_allclose(mvm(x)[0], modes.astype(float) @ x, rtol=1e-6)


def test_an_orthogonal_basis_gives_back_its_coefficients(path, rng):
    modes = np.linalg.qr(rng.standard_normal((500, 90)))[0].T * rng.uniform(1, 9, (90, 1))
    coefficients = rng.standard_normal(90)
    with MVM(modes, axmode=1, **path) as expand, MVM(modes, modenorm=True, **path) as extract:
        assert relative_error(extract(expand(coefficients)), coefficients) < 1e-5


def test_a_bright_reference_cancels_cleanly(path, rng):
    modes, refin = rng.standard_normal((50, 4000), np.float32), rng.uniform(1e4, 6e4, 4000)
    x = np.float32(0.9 * (refin + rng.standard_normal(4000)))
    with MVM(modes, refin=refin, **path) as kernel:
        assert relative_error(kernel(x, 0.9), plain_mvm(modes, x, refin=refin, intot=0.9)) < 1e-5


def test_what_cannot_be_computed_is_nan_and_poisons_nothing(path):
    modes, good = np.ones((3, 4), np.float32), np.float32([1, 2, 3, np.nan])
    modes[:, 3] = np.nan
    all_bits_set = np.full(4, 0xFFFFFFFF, np.uint32).view(np.float32)
    with MVM(modes, mask=[1, 1, 1, 0], **path) as kernel:
        cases = [(all_bits_set, 1), (good * np.inf, 1), (np.full(4, 3e38), 1)]
        for x, intot in cases + [(good, bad) for bad in (0, -1, np.nan, np.inf)]:
            assert np.isnan(kernel(x, intot)).all()
            assert kernel(good).tolist() == [[6, 6, 6]]


def test_frames_that_need_no_work_take_turns_with_those_that_do(path, rng):
    modes, x = rng.standard_normal((9, 50), np.float32), rng.standard_normal(50, np.float32)
    spoilt = x.copy()
    spoilt.view(np.uint32)[[3, 49]] = 0xFFFFFFFF
    with MVM(modes, **path) as kernel:
        for frame, intot in [(x, 1), (-x, 2), (x[::-1], 1), (np.int32(9 * x), 1)] * 2:
            assert relative_error(kernel(frame, intot), plain_mvm(modes, frame, intot=intot)) < 1e-5
            assert np.isnan(kernel(spoilt)).all()
    assert spoilt.view(np.uint32)[3] == 0xFFFFFFFF


def test_a_matrix_of_zeros_gives_zeros(path):
    with MVM(np.zeros((2, 3)), modenorm=True, refout=[1, 2], **path) as kernel:
        assert kernel(np.ones(3)).tolist() == [0, 0]


def test_an_expanding_mask_may_cover_the_inputs():
    kernel = MVM(np.ones((3, 2, 2)), axmode=1, mask=[1, 0, 1])
    assert kernel([1, np.nan, 2]).tolist() == [[3, 3], [3, 3]]


def test_views_and_read_only_frames_are_read_rightly(rng):
    modes, image = rng.standard_normal((5, 4, 6), np.float32), rng.random((12, 12), np.float32)
    kernel = MVM(modes)
    for x in (image[:4, :6].copy(), image[::3, ::2], image[:6, :4].T, np.broadcast_to(1.5, (4, 6))):
        assert relative_error(kernel(x), plain_mvm(modes, x)) < 1e-5


def test_bad_input_is_refused_with_every_reason():
    modes = np.ones((2, 3, 4))
    with pytest.raises(BadInput) as refusal:
        MVM(modes * 1j, mask=np.ones(5), refin=np.ones((4, 3)), refout=[1], precision="int8")
    assert len(refusal.value.reasons) == 5
    for bad, reason in (
        (np.ones(4), "neither"),
        (modes * np.nan, "NaN"),
        (modes * 1e300, "beyond"),
    ):
        with pytest.raises(BadInput, match=reason):
            MVM(bad)
    with MVM(modes) as kernel:
        kernel(np.ones((3, 4)))
        for x, reason in (
            (np.ones(11), "call for 12"),
            (np.ones((4, 3)), "transpose"),
            ("x", "real"),
        ):
            with pytest.raises(BadInput, match=reason):
                kernel(x)
    with pytest.raises(Refused, match="closed"):
        kernel(np.ones((3, 4)))
    with pytest.raises(NotFound, match="GPU 77 is not available"):
        MVM(modes, gpu=77)
