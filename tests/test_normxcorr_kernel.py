"""`NormXCorr` and `normxcorr2` against plain float64 versions, and on the DIC Challenge."""

import numpy as np
import pytest
from fpsframe.modules.correlation.status import AT_EDGE, FLAT, GOOD, NOT_FINITE, OUTSIDE
from fpsframe.modules.normxcorr import NormXCorr, grid_points, normxcorr2
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, optimize
from support import speckle

from fpsframe import BadInput, read_image


def plain_map(template, image):
    padded = np.pad(image.astype(float), [(n - 1, n - 1) for n in template.shape])
    patches, template = sliding_window_view(padded, template.shape), template.astype(float)
    textured = (np.ptp(patches, axis=(2, 3)) > 0) & (np.ptp(template) > 0)
    patches, template = (
        patches - patches.mean(axis=(2, 3), keepdims=True),
        template - template.mean(),
    )
    norms = np.sqrt((patches**2).sum(axis=(2, 3)) * (template**2).sum())
    return np.divide((patches * template).sum(axis=(2, 3)), norms, where=textured, out=0 * norms)


def square(image, point, reach):
    x, y = map(int, point)
    return image[y - reach : y + reach + 1, x - reach : x + reach + 1]


@given(shapes=st.tuples(*[st.tuples(st.integers(1, 20), st.integers(1, 20))] * 2))
def test_the_full_map_matches_float64_for_any_sizes(shapes):
    rng = np.random.default_rng(np.ravel(shapes))
    template, image = (rng.integers(0, 3, shape, np.uint8) * 100 for shape in shapes)
    np.testing.assert_allclose(normxcorr2(template, image), plain_map(template, image), atol=1e-4)


def test_the_full_maps_of_a_real_pair(data):
    base, image = (read_image(data / f"real/dic/oht_cfrp_0{n}.tiff").data for n in (0, 4))
    points = [(100, 200), (45, 500), (200, 540)]  # speckle, the plate's edge, the hole
    maps = NormXCorr(base, points, 7).maps(image)
    exact = [plain_map(square(image, point, 7), square(base, point, 14)) for point in points]
    assert maps.shape == (3, 43, 43)
    np.testing.assert_allclose(maps, exact, atol=1e-4)


@pytest.mark.parametrize("c", [1, 2, 5, 8, 12, 15, 19])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_the_peak_and_its_fit_match_float64(gpu, rng, c, dtype):
    shape, moved = (4 * c + 9, 4 * c + 6), (0.3, -0.2) if c < 3 else (1.3, -2.2)
    base, image = ((128 + 25 * speckle(shape, s, grain=1)).astype(dtype) for s in ((0, 0), moved))
    points = [(2 * c, 2 * c), (2 * c + 5, 2 * c + 8), (2 * c + 2, 2 * c + 3)]
    whole, fitted = (
        NormXCorr(base, points, c, refine, gpu=gpu, minpeak=0, margin=0)(image)
        for refine in ("none", "quadratic")
    )
    y, x = np.mgrid[-1:2, -1:2].reshape(2, -1)
    terms = np.stack([x**0, x, y, x * y, x * x, y * y], axis=1)
    for n, point in enumerate(points):
        searched = square(
            plain_map(square(image, point, c), square(base, point, 2 * c)), (3 * c,) * 2, c
        )
        lag = np.argwhere(searched == searched.max())[0, ::-1]
        assert whole.peak[n] == pytest.approx(searched.max(), abs=1e-5)
        if c >= 5:
            _, b, g, d, e, f = np.linalg.lstsq(terms, square(searched, lag, 1).ravel())[0]
            vertex = np.linalg.solve([[2 * e, d], [d, 2 * f]], [-b, -g])
            assert whole.shift[n].tolist() == (c - lag).tolist()
            np.testing.assert_allclose(fitted.shift[n], c - lag - vertex, atol=1e-4)


@pytest.mark.parametrize("c", [23, 31, 45, 70])
def test_many_large_templates_match_float64(gpu, c):
    shape = (4 * c + 20, 4 * c + 30)
    base, image = speckle(shape), speckle(shape, (3.2, -4.9))
    points = grid_points(shape, c, 1)
    found = NormXCorr(base, points, c, "none", gpu=gpu)(image)
    pairs = ((square(image, point, c), square(base, point - (3, -5), c)) for point in points)
    exact = [np.corrcoef(now.ravel(), before.ravel())[0, 1] for now, before in pairs]
    np.testing.assert_allclose(found.peak, exact, atol=1e-5)
    assert (found.shift == (3, -5)).all()


@pytest.mark.parametrize("c", [7, 15, 31, 60])
@pytest.mark.parametrize("strain", [[[0, 0], [0, 0]], [[0.02, -0.01], [0.015, -0.01]]])
def test_the_gradient_fit_follows_an_affine_motion(gpu, c, strain):
    shape, middle = (4 * c + 20, 4 * c + 23), np.full(2, 2 * c + 10)
    strain = np.multiply(strain, min(1, 20 / c))
    points, shift = (
        middle + np.array([(0, 0), (-9.4, 6.3), (10, -10)]),
        (2.37, -1.61) - strain @ middle,
    )
    found = NormXCorr(speckle(shape, grain=2), points, c, gpu=gpu)(
        speckle(shape, shift, strain, grain=2)
    )
    np.testing.assert_allclose(found.shift, shift + points @ strain.T, atol=0.003)


def test_the_gradient_fit_is_the_float64_optimum_under_a_large_strain(gpu):
    """At 9%, a row of the subset no longer fits one vector of taps."""
    strain, point, (y, x) = np.array([[0.09, 0], [0.03, -0.05]]), (40, 40), np.mgrid[-10:11, -10:11]
    base, image = (
        speckle((80, 80), grain=3),
        speckle((80, 80), 0.3 - strain @ point, strain, grain=3),
    )

    def misfit(p):
        places = [40 + y + p[3] + p[4] * x + p[5] * y, 40 + x + p[0] + p[1] * x + p[2] * y]
        warped = ndimage.map_coordinates(image, places, order=3)
        return (p[6] * warped + p[7] - square(base, point, 10)).ravel()

    best = optimize.least_squares(misfit, [0.3, 0.09, 0, 0.3, 0.03, -0.05, 1, 0]).x
    np.testing.assert_allclose(
        NormXCorr(base, [point], 10, gpu=gpu)(image).shift, [best[[0, 3]]], atol=3e-4
    )


CHALLENGE = [(3, shift) for shift in (0, 0.1, 0.3, 0.5, 0.7, 1)] + [(5, 0.1)]


@pytest.mark.parametrize(("sample", "shift"), CHALLENGE)
def test_the_dic_challenge(gpu, data, sample, shift):
    names = (f"sample{sample}_ref.tif", f"sample{sample}_shift_{shift:.2f}.tif")
    base, image = (read_image(data / "real/dic" / name).data for name in names)
    found = NormXCorr(base, grid_points(base.shape, 15, 10), 15, gpu=gpu)(image)
    assert (found.status == GOOD).mean() >= 0.99
    assert np.abs(np.nanmean(found.shift, axis=0) - shift).max() <= 0.005


@pytest.mark.parametrize("c", [13, 15])
def test_the_tensile_pair_agrees_with_dice(gpu, data, c):
    base, image = (read_image(data / f"real/dic/oht_cfrp_0{n}.tiff").data for n in (0, 4))
    dice = np.loadtxt(data / "real/dic/DICe_solution_04.txt", delimiter=",", skiprows=21)
    found = NormXCorr(base, dice[:, :2], c, gpu=gpu)(image)
    assert np.sqrt(((found.shift - dice[:, 2:4]) ** 2).sum(axis=1).mean()) <= 0.015


@pytest.mark.parametrize("refine", ["gradient", "quadratic", "none"])
@pytest.mark.parametrize(
    "name", ["dic/sample3_ref.tif", "dic/sample5_ref.tif", "solar/dkist_photosphere.fits"]
)
def test_motion_beyond_the_search_range_is_flagged(gpu, data, name, refine):
    scene = read_image(data / "real" / name).data
    base = scene[40:, 40:]
    kernel = NormXCorr(base, grid_points(base.shape, 15, 9), 15, refine, gpu=gpu, track=False)
    for dx, dy in ((17, 0), (3, 20), (25, 25), (40, 11), (14, 2)):
        found = kernel(scene[40 - dy :, 40 - dx :][: base.shape[0], : base.shape[1]])
        good = found.status == GOOD
        assert good.mean() >= 0.99 if dx == 14 else good.mean() <= 0.05
        assert np.isnan(found.shift[~good]).all()


def test_a_faint_texture_on_a_bright_level(gpu, rng):
    image = np.float32(60000 + rng.uniform(0, 20, (90, 90)))
    full = normxcorr2(image[30:61, 20:51], image)
    assert (full.argmax(), np.abs(full).max()) == (60 * 120 + 50, pytest.approx(1, abs=1e-9))
    assert np.abs(full).max() <= 1
    np.testing.assert_allclose(
        full[::7, ::7], plain_map(image[30:61, 20:51], image)[::7, ::7], atol=1e-4
    )
    found = NormXCorr(image, [(45, 45)], 15, gpu=gpu)(np.roll(image, (2, -3), (0, 1)))
    assert 1 - 1e-5 < found.peak[0] <= 1
    np.testing.assert_allclose(found.shift, [(-3, 2)], atol=1e-3)


def test_each_point_has_its_own_status(gpu):
    base = np.float32(30000 + 5000 * speckle((60, 300)))
    base[:, 45:75] = 65535
    base[30, 150] = np.nan
    image = base.copy()
    image[:, 90:111], image[28, 182] = 65535, np.inf
    image[:, 205:236] = base[:, 200:231]
    cases = {
        (20, 30): GOOD,
        (10, 10): GOOD,
        (289, 49): GOOD,
        (60, 30): FLAT,
        (100, 30): FLAT,
        (150, 30): NOT_FINITE,
        (180, 30): NOT_FINITE,
        (220, 30): AT_EDGE,
        (9, 30): OUTSIDE,
        (20, 50): OUTSIDE,
        (-1e12, 5): OUTSIDE,
        (np.nan, 30): OUTSIDE,
    }
    kernel = NormXCorr(base, list(cases), 5, gpu=gpu)
    found = kernel(image)
    assert found.status.tolist() == list(cases.values())
    assert (np.isnan(found.shift).all(axis=1) == (found.status != GOOD)).all()
    assert (found.peak[np.isin(found.status, [FLAT, NOT_FINITE, OUTSIDE])] == 0).all()
    maps = kernel.maps(image)
    assert (np.abs(maps).max() <= 1, maps[3:7].any()) == (True, False)
    assert not normxcorr2(np.full((5, 5), 0.1), base[:, :40]).any()


def test_templates_follow_their_points(gpu):
    shape, points = (80, 140), [(30, 40), (100, 40)]
    following, fixed = (
        NormXCorr(speckle(shape), points, 8, gpu=gpu, track=t) for t in (True, False)
    )
    for dx in (4.5, 9, 13.5, 18, 22.5, 27, 31.5, 36):
        image = speckle(shape, (dx, -dx / 4))
        found = following(image)
        np.testing.assert_allclose(found.shift[0], (dx, -dx / 4), atol=0.01)
        assert (fixed(image).status[0] == GOOD) == (dx < 8)
    assert found.status[1] == OUTSIDE
    assert (following(np.zeros(shape)).status != GOOD).all()
    assert following(image).status[0] == GOOD
    np.testing.assert_allclose(following(speckle(shape, (1, 1))).shift, np.ones((2, 2)), atol=0.01)
    following.reset()
    assert not following.offsets.any()


def test_bad_input_is_refused():
    base = speckle((40, 40))
    with pytest.raises(BadInput) as refusal:
        NormXCorr(np.ones((40, 40, 3)), [1, 2, 3], 5, "cubic")
    assert ["colour" in reason for reason in refusal.value.reasons] == [True, False, False]
    for c, reason in ((0, "corrsize 0"), (2.5, "corrsize 2.5"), (10, "41x41")):
        with pytest.raises(BadInput, match=reason):
            NormXCorr(base, [(20, 20)], c)
    with pytest.raises(BadInput, match=r"\(40, 41\) is not the base's, \(40, 40\)"):
        NormXCorr(base, [(20, 20)], 5)(np.ones((40, 41)))
