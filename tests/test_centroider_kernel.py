"""`Centroider`, `shgrid` and the Fried masks, against plain versions and on the MMT's frames."""

import numpy as np
import pytest
from fpsframe.modules.centroider import Centroider, fried_masks, shgrid
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, spatial

from fpsframe import BadInput, read_image


def plain_centroids(frame, n, p, threshold=0, dark=0, flat=1):
    """(source, axis, n, n) in pixels within the cell, and the flux."""
    weights = np.maximum((frame.astype(float) - dark) * flat - threshold, 0).reshape(-1, n, p, n, p)
    flux, index = weights.sum(axis=(2, 4)), np.arange(p)
    moments = [np.einsum(f"siyjx,{axis}->sij", weights, index) for axis in "xy"]
    return np.stack(moments, axis=1) / np.where(flux > 0, flux, 1)[:, None], flux


@settings(max_examples=25)
@given(
    sizes=st.tuples(st.integers(1, 14), st.integers(1, 35), st.integers(1, 3)),
    dtype=st.sampled_from(["uint8", "int16", "uint16", "float32"]),
    options=st.sets(st.sampled_from(["dark", "flat", "mask", "reference", "filter", "swapxy"])),
)
def test_every_option_matches_float64(gpu, sizes, dtype, options):
    (n, p, sources), rng = sizes, np.random.default_rng(sizes)
    frames = rng.integers(0, 256, (2, sources * n * p, n * p)).astype(dtype)
    values = {
        "dark": rng.integers(0, 60, frames.shape[1:]),
        "flat": rng.integers(2, 8, frames.shape[1:]) / 4,
        "mask": rng.random((sources, n, n)) > 0.3,
        "reference": rng.uniform(0, p, (2 * sources, n, n)),
        "filter": rng.standard_normal((2 * n * n, 2 * n * n)) / n,
        "swapxy": True,
    }
    chosen = {name: value for name, value in values.items() if name in options}
    kernel = Centroider(n, p, 20.5, n_source=sources, units=-0.5, gpu=gpu, **chosen)
    batch = kernel(frames)
    for index, frame in enumerate(frames):
        exact, flux = plain_centroids(
            frame, n, p, 20.5, chosen.get("dark", 0), chosen.get("flat", 1)
        )
        valid = (flux > 0) & chosen.get("mask", True)
        exact = exact[:, ::-1] if "swapxy" in options else exact
        origin = np.reshape(chosen.get("reference", np.full(exact.shape, (p - 1) / 2)), exact.shape)
        slopes = ((exact - origin) * -0.5 * valid[:, None]).reshape(sources, -1)
        slopes = slopes @ chosen["filter"].T if "filter" in options else slopes
        found = kernel(frame)
        np.testing.assert_allclose(found.slopes, slopes.reshape(-1, n, n), atol=1e-5 * p)
        np.testing.assert_allclose(found.flux, flux, rtol=1e-5)
        np.testing.assert_array_equal(found.valid, valid, strict=True)
        np.testing.assert_array_equal(batch.slopes[index], found.slopes)


def test_axes_signs_and_the_ceo_convention(gpu):
    frame = np.zeros((8, 8))
    frame[1, 7] = 9
    assert Centroider(2, 4, gpu=gpu)(frame).slopes[:, 0, 1].tolist() == [1.5, -0.5]
    assert Centroider(2, 4, swapxy=True, cx0=0, cy0=0, gpu=gpu)(frame).slopes[:, 0, 1].tolist() == [
        1,
        3,
    ]


def test_negative_pixels_cannot_throw_a_centroid_out_of_its_cell(gpu, rng):
    found = Centroider(20, 5, dark=100, gpu=gpu)(rng.normal(99, 3, (100, 100)))
    assert found.valid.mean() > 0.9
    assert np.abs(found.slopes).max() <= 2


def test_lost_faint_hot_and_spoilt_cells_are_invalid(gpu):
    frame = np.zeros((12, 12), np.float32)
    frame[1:3, 2::4] = frame[1:3, 3::4] = frame[5:7, 2:4] = 50
    frame[0, 4], frame[0, 8] = np.nan, np.inf
    frame[5:7, 6:8], frame[5, 9] = 1, 9999
    found = Centroider(3, 4, minflux=10, minarea=3, gpu=gpu)(frame)
    assert found.valid[0].tolist() == [[True, False, False]] * 2 + [[False] * 3]
    assert (found.slopes[0] == found.valid[0]).all()
    assert np.isfinite(found.flux).all()


def test_noise_is_gaussian_fresh_and_seeded(gpu):
    frame = np.ones((160, 160))
    first, again, other = (Centroider(80, 2, noise=0.3, seed=seed, gpu=gpu) for seed in (1, 1, 2))
    a, b = first(frame).slopes, first(frame).slopes
    np.testing.assert_array_equal(again(frame).slopes, a)
    assert (a.mean(), a.std(), (np.abs(a) < 0.3).mean()) == pytest.approx(
        (0, 0.3, 0.683), abs=0.012
    )
    rivals = np.reshape([a, b, other(frame).slopes, a[::-1]], (4, -1))
    assert np.abs(np.corrcoef(rivals) - np.eye(4)).max() < 0.05


def test_listed_cells_on_or_past_the_border_are_invalid(gpu):
    centres = [(2, 2), (27.3, 17.4), (1, 9), (28, 9), (9, 18), (-50, 1e9)]
    found = Centroider(None, 5, centres=centres, gpu=gpu)(np.ones((20, 30), np.uint16))
    assert found.valid.tolist() == [True, True, False, False, False, False]
    np.testing.assert_allclose(found.slopes[:, :2].T, [(0, 0), (-0.3, -0.4)], atol=1e-5)


def test_bad_input_is_refused():
    with pytest.raises(BadInput) as refusal:
        Centroider(4, 3, np.nan, dark=np.ones(3), mask=np.ones((3, 3)), filter=np.eye(16))
    assert len(refusal.value.reasons) == 4
    for frame, reason in (
        (np.ones((13, 12)), r"\(13, 12\).*\(12, 12\)"),
        (np.ones((12, 12, 3)), "colour"),
    ):
        with pytest.raises(BadInput, match=reason):
            Centroider(4, 3)(frame)
    with pytest.raises(BadInput, match="the dark's"):
        Centroider(None, 3, centres=[(4, 4)], dark=np.ones((9, 9)))(np.ones((9, 8)))


def test_fried_masks():
    pupil = np.zeros((6, 6))
    pupil[:2, :2], pupil[2, 2:4], pupil[4:, 4], pupil[5, 5] = 1, 1, 1, 1
    lenslets, actuators = fried_masks(pupil, 3, 0.5)
    assert np.argwhere(lenslets).tolist() == [[0, 0], [2, 2]]
    np.testing.assert_array_equal(actuators, np.kron(np.eye(2), np.ones((2, 2))))
    with pytest.raises(BadInput, match="not a square of 4"):
        fried_masks(pupil, 4)


@pytest.mark.parametrize(
    ("pitch", "angle"), [(4.0, 0), (6.0, 0), (9.37, 4), (22.05, -11), (41.3, 25)]
)
@pytest.mark.parametrize("lattice", [90, 60])
def test_shgrid_on_square_and_hexagonal_grids(rng, pitch, angle, lattice):
    side, axes = round(14 * pitch), pitch * np.exp(1j * np.radians([angle, angle + lattice]))
    spots = np.mgrid[-9:10, -9:10].reshape(2, -1).T @ axes
    spots = spots[np.abs(spots) < 5.4 * pitch] + (side / 2 + 0.3) * (1 + 1j)
    across, down = (
        np.exp(-(((np.arange(side) - c[:, None]) / max(pitch / 7, 0.8)) ** 2))
        for c in (spots.real, spots.imag)
    )
    frame = (down.T * rng.uniform(1500, 3000, len(spots))) @ across + rng.normal(
        -200, 5, (side, side)
    )
    frame[2, 3] = frame[side // 2 + round(pitch / 2), side // 2 + round(pitch / 2)] = 60000
    grid, truth = shgrid(frame), np.stack([spots.real, spots.imag], axis=1)
    assert len(grid.centres) == len(spots)
    assert np.percentile(spatial.KDTree(grid.centres).query(truth)[0], 90) < 0.15
    assert (grid.pitch, grid.angle) == pytest.approx((pitch, angle), abs=0.05)
    assert grid.background == pytest.approx(-200, abs=5)


def mmt(data, name):
    return read_image(data / f"real/shack-hartmann/{name}.fits").data


# The count, the pitch and one spot, as the data's README gives them.
MMT = {
    "auto_wfs_0037_ave": (151, 30.7, (327.8, 275.0)),
    "f5_hecto_ref": (16 * 17, 29.66, (245.5, 242.8)),
    "mmirs_wfs_0150": (162, 22.05, (289.1, 247.2)),
    "mmirs_camera2_ref": (240, 22.74, (268.3, 256.0)),
}


@pytest.mark.parametrize("name", MMT)
def test_shgrid_finds_the_mmts_spots(data, name):
    (count, pitch, spot), grid = MMT[name], shgrid(mmt(data, name))
    assert len(grid.centres) == pytest.approx(count, abs=4)
    assert grid.pitch == pytest.approx(pitch, abs=0.15)
    assert np.hypot(*(grid.centres - spot).T).min() < 0.5


@pytest.mark.parametrize(
    ("star", "reference", "side"),
    [("auto_wfs_0037_ave", "f5_hecto_ref", 29), ("mmirs_wfs_0150", "mmirs_camera2_ref", 22)],
)
def test_the_mmts_slopes_agree_with_scipy(gpu, data, star, reference, side):
    frame, centres = mmt(data, star), shgrid(mmt(data, reference)).centres
    level = np.median(frame)
    found = Centroider(None, side, 150, centres=centres, dark=level, gpu=gpu)(frame)
    assert found.valid.sum() > 140
    for centre, slopes in zip(centres[found.valid], found.slopes.T[found.valid], strict=True):
        left, top = np.floor(centre - (side - 1) / 2 + 0.5).astype(int)
        cell = np.maximum(frame[top : top + side, left : left + side] - level - 150.0, 0)
        exact = np.add(ndimage.center_of_mass(cell.astype(float))[::-1], (left, top)) - centre
        np.testing.assert_allclose(slopes, exact, atol=1e-4)


def test_the_blank_frame_gives_no_valid_slope_where_the_star_gives_most(gpu, data):
    star, blank = mmt(data, "mmirs_wfs_0150"), mmt(data, "mmirs_blank")
    grid = shgrid(star)
    kernel = Centroider(None, 22, 8 * grid.noise, centres=grid.centres, minarea=4, gpu=gpu)
    shares = []
    for frame in (star, blank):
        kernel.scalars.bias = np.median(frame)
        shares.append(kernel(frame).valid.mean())
    assert (shares[0] > 0.8, shares[1]) == (True, 0)
    for frame in (blank, np.zeros((64, 64)), np.random.default_rng(0).random((200, 200))):
        with pytest.raises(BadInput, match="no regular grid"):
            shgrid(frame)
