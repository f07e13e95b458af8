"""`XCorr` against plain float64 versions, and on real images."""

import numpy as np
import pytest
from fpsframe.modules.correlation.status import AT_EDGE, FLAT, GOOD, NOT_FINITE
from fpsframe.modules.xcorr import XCorr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal
from support import speckle

from fpsframe import BadInput, read_image


def centred(image):
    image = image / 255 if image.dtype.itemsize == 1 else image.astype(float)
    return image - image.mean()


def plain_surface(reference, image):
    return signal.correlate(centred(image), centred(reference)) / (centred(reference) ** 2).sum()


def plain_pearson(reference, image, dx, dy):
    rows, columns = reference.shape
    before = reference[max(-dy, 0) : rows - max(dy, 0), max(-dx, 0) : columns - max(dx, 0)]
    after = image[max(dy, 0) : rows + min(dy, 0), max(dx, 0) : columns + min(dx, 0)]
    return np.corrcoef(before.ravel(), after.ravel())[0, 1]


def plain_shift(reference, image, dx, dy):
    y, x = np.mgrid[-1:2, -1:2].reshape(2, -1)
    values = [plain_pearson(reference, image, dx + i, dy + j) for i, j in zip(x, y, strict=True)]
    terms = np.stack([x**0, x, y, x * y, x * x, y * y], axis=1)
    _, b, c, d, e, f = np.linalg.lstsq(terms, np.log(values))[0]
    return np.linalg.solve([[2 * e, d], [d, 2 * f]], [-b, -c]) + np.array([dx, dy])


@settings(max_examples=20)
@given(
    shape=st.tuples(st.integers(2, 70), st.integers(2, 110)),
    dtypes=st.tuples(*[st.sampled_from(["uint8", "uint16", "float32"])] * 2),
)
def test_score_and_surface_match_float64(gpu, shape, dtypes):
    rng = np.random.default_rng(shape)
    reference = rng.integers(0, 256, shape).astype(dtypes[0])
    images = np.stack([reference, reference // 2, *rng.integers(0, 256, (2, *shape))]).astype(
        dtypes[1]
    )
    found = XCorr(reference, shift=False, surface=True, gpu=gpu)(images)
    exact = np.array([plain_surface(reference, image) for image in images])
    np.testing.assert_allclose(found.surface, exact, atol=1e-5 * np.abs(exact).max())
    peaks = exact.max(axis=(1, 2))
    np.testing.assert_allclose(found.score, np.minimum(peaks, 1 / peaks), rtol=1e-4)
    assert (np.isnan(found.shift).all(), found.status.tolist()) == (True, [GOOD] * 4)


@pytest.mark.parametrize("shape", [(1500, 48, 64), (330, 130, 100), (3, 1, 50), (2, 300, 1)])
def test_each_image_of_a_batch_gets_its_own_score(gpu, rng, shape):
    """The long ones outnumber a card's teams of threads, and are uploaded by several threads."""
    reference, *others = rng.integers(0, 256, (7, *shape[1:]), np.uint8)
    peaks = np.array([plain_surface(reference, image).max() for image in others])
    kernel = XCorr(reference, gpu=gpu)
    for chosen in (*rng.integers(0, len(others), (2, shape[0])), [4]):
        scores = kernel(np.array(others)[chosen]).score
        np.testing.assert_allclose(scores, np.minimum(peaks, 1 / peaks)[chosen], rtol=1e-4)


@pytest.mark.parametrize("shape", [(63, 65), (60, 52), (33, 200), (128, 128)])
def test_shifts_match_float64_and_the_truth(gpu, shape):
    shifts = [(0, 0), (3.3, -4.2), (-7.8, 0.4), (shape[1] * 2 // 5, 1)]
    reference, images = (
        speckle(shape),
        np.array([3 + 2 * speckle(shape, shift) for shift in shifts]),
    )
    found = XCorr(reference, gpu=gpu)(images)
    exact = [plain_shift(reference, i, *map(round, s)) for i, s in zip(images, shifts, strict=True)]
    np.testing.assert_allclose(found.shift, exact, atol=1e-4)
    np.testing.assert_allclose(found.shift, shifts, atol=0.06)


@pytest.mark.parametrize("shape", [(9, 300), (300, 9), (7, 130)])
def test_thin_images_keep_their_axes(gpu, shape):
    shifts = [(1.3, -0.8), (-0.4, 1.2)]
    reference, images = speckle(shape), np.array([speckle(shape, shift) for shift in shifts])
    found = XCorr(reference, gpu=gpu, surface=True)(images)
    exact = [plain_shift(reference, i, *map(round, s)) for i, s in zip(images, shifts, strict=True)]
    np.testing.assert_allclose(found.shift, exact, atol=1e-4)
    np.testing.assert_allclose(found.surface[1], plain_surface(reference, images[1]), atol=1e-5)


@pytest.mark.parametrize("name", ["dkist_photosphere", "aia_171_cutout"])
@pytest.mark.parametrize("shape", [(128, 128), (63, 65), (200, 180)])
def test_offset_windows_of_the_sun(gpu, data, name, shape):
    sun = read_image(data / f"real/solar/{name}.fits").data
    top, left = (np.subtract(sun.shape, shape)) // 2
    shifts = [(0, 0), (1, 0), (7, -3), (-12, 9), (-2, -15)]
    windows = np.array([sun[top - dy :, left - dx :][: shape[0], : shape[1]] for dx, dy in shifts])
    found = XCorr(windows[0], gpu=gpu)(windows)
    assert np.abs(found.shift - shifts).max() < 0.1
    assert found.score[0] == pytest.approx(1, abs=1e-5)


def test_a_slanted_texture_is_measured_and_an_edge_is_not(gpu, rng):
    stretch = np.array([[3.6, -0.4], [1.7, 0.9]]) - np.eye(2)
    shifts = rng.uniform(-1, 1, (30, 2))
    images = [speckle((128, 128), shift, stretch) for shift in shifts]
    np.testing.assert_allclose(
        XCorr(speckle((128, 128), strain=stretch), gpu=gpu)(images).shift, shifts, atol=0.1
    )
    y, x = np.indices((64, 64))
    edges = np.tanh((x - 0.45 * y - 18) / 1.5) + rng.normal(0, 0.01, (9, 64, 64))
    assert (XCorr(edges[0], gpu=gpu)(edges[1:]).status != GOOD).all()


def test_a_smooth_scene_is_not_pulled_to_zero(gpu):
    reference, image = (speckle((96, 96), shift, grain=20) for shift in ((0, 0), (5, -3)))
    np.testing.assert_allclose(XCorr(reference, gpu=gpu)(image).shift, [(5, -3)], atol=0.1)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_a_large_pair_near_the_top_of_the_range(gpu, rng, dtype):
    scene = rng.integers(65515, 65536, (4010, 4010), np.uint16).astype(dtype)
    found = XCorr(scene[5:4005, 5:4005], gpu=gpu)(scene[2:4002, 9:4009])
    np.testing.assert_allclose(found.shift, [(-4, 3)], atol=0.01)
    assert found.score[0] == pytest.approx(3997 * 3996 / 4000**2, abs=2e-4)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_the_unit_of_brightness_does_not_matter(gpu, scale):
    reference, image = (np.float32(scale * speckle((40, 40), shift)) for shift in ((0, 0), (2, 1)))
    np.testing.assert_allclose(XCorr(reference, gpu=gpu)(image).shift, [(2, 1)], atol=0.05)


def test_what_cannot_be_measured_is_flagged(gpu):
    shape = (64, 64)
    reference, spoilt = speckle(shape), speckle(shape)
    spoilt[5, 5] = np.nan
    images = [np.full(shape, 0.1), spoilt, speckle(shape, (32, 0)), speckle(shape, (40, 5))]
    found = XCorr(reference, surface=True, gpu=gpu)([*images, speckle(shape, seed=1), reference])
    assert found.status[:3].tolist() == [FLAT, NOT_FINITE, AT_EDGE]
    assert (found.status[3:] != GOOD).tolist() == [True, True, False]
    assert (np.isnan(found.shift).all(axis=1) == (found.status != GOOD)).all()
    assert (found.score[:2].tolist(), found.score[4] < 0.25) == ([0, 0], True)
    assert np.isfinite(found.surface).all()
    flat = XCorr(np.full(shape, 60000.1, np.float32), gpu=gpu)(reference)
    assert (flat.score, flat.status) == (0, FLAT)


def test_a_repeating_pattern_is_ambiguous(gpu):
    tiles = np.tile(speckle((16, 16)), (4, 4))
    assert XCorr(tiles, gpu=gpu)(tiles).status != GOOD


def test_unrelated_smooth_windows_are_rarely_matched(data, rng):
    sun, matched = read_image(data / "real/solar/dkist_photosphere.fits").data, 0
    for top, left, other_top, other_left in rng.integers(0, 85, (100, 4)):
        far = sun[150 + other_top :, 150 + other_left :][:64, :64]
        matched += XCorr(sun[top:, left:][:64, :64])(far).status[0] == GOOD
    assert matched <= 5


def test_bad_input_is_refused():
    kernel = XCorr(np.eye(8))
    for image, reason in (
        (np.ones((8, 8, 3)), "colour"),
        (np.eye(9), "not the"),
        (np.eye(8) * 1j, "real"),
    ):
        with pytest.raises(BadInput, match=reason):
            kernel(image)
    for reference, reason in ((np.ones((8, 8, 3)), "colour"), (np.full((8, 8), np.nan), "NaN")):
        with pytest.raises(BadInput, match=reason):
            XCorr(reference)
