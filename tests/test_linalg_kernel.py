"""`pinv` and `pca` on plain arrays, held against NumPy's float64 SVD."""

import numpy as np
import pytest
from fpsframe.modules.linalg import job, pca, pinv
from support import relative_error

from fpsframe import BadInput, NotFound, read_image

both_methods = pytest.mark.parametrize("method", ["gram", "svd"])


def rows(cube):
    return np.array(cube, float).reshape(len(cube), -1)


def plain_pinv(cube, svdlim):
    return np.linalg.pinv(rows(cube), rtol=svdlim).T


def with_spectrum(rng, values, shape):
    left, right = (np.linalg.qr(rng.standard_normal((n, len(values))))[0] for n in shape)
    return left * values @ right.T


@both_methods
@pytest.mark.parametrize(("file", "rank"), [("kalao_respM.fits", 127), ("ao3k_respM.fits.fz", 188)])
def test_real_matrices_agree_with_numpy(data, gpu, method, file, rank, record_property):
    matrix = read_image(data / "real/matrices" / file).data
    exact, dead = plain_pinv(matrix, 1e-12), ~rows(matrix).any(axis=1)
    for limit in ({}, {"svdlim": 0}):
        result = pinv(matrix, **limit, method=method, gpu=gpu)
        assert (result.kept, result.method, result.inverse.shape) == (rank, method, matrix.shape)
        assert result.inverse.dtype == np.float32
        error = relative_error(result.inverse, exact)
        assert error < 1e-5
        assert not result.inverse[dead].any()
        assert np.abs(result.check - np.diag(~dead)).max() < 1e-5
    record_property("error", float(error))
    cut = pinv(matrix, 0.1, method=method, gpu=gpu)
    assert cut.kept < rank
    assert relative_error(cut.inverse, plain_pinv(matrix, 0.1)) < 1e-5


@both_methods
@pytest.mark.parametrize("shape", [(12, 5, 8), (40, 3, 4), (9, 9), (1, 7), (7, 1)])
def test_every_output_for_either_side_the_longer(rng, gpu, method, shape):
    matrix = rng.standard_normal(shape)
    left, values, right = np.linalg.svd(rows(matrix), full_matrices=False)
    result = pinv(matrix, 0, 5, method=method, gpu=gpu)
    kept = min(5, len(values))
    left, right = left[:, :kept], right[:kept]
    assert (result.kept, result.inverse.shape, result.inverse.dtype) == (kept, shape, np.float64)
    assert result.pixel_vectors.shape == (kept, *shape[1:])
    assert relative_error(result.inverse, left / values[:kept] @ right) < 1e-10
    assert relative_error(result.singular_values, values) < 1e-10
    rebuilt = result.plane_vectors.T * values[:kept] @ rows(result.pixel_vectors)
    assert relative_error(rebuilt, left * values[:kept] @ right) < 1e-10
    projector = min(left @ left.T, right.T @ right, key=len)
    assert relative_error(result.check, projector) < 1e-10
    # Even the signs are the same by every method and on every device.
    assert relative_error(result.plane_vectors, pinv(matrix, 0, 5).plane_vectors) < 1e-10
    bare = pinv(matrix, 0, 5, method=method, details=False, gpu=gpu)
    assert relative_error(bare.inverse, result.inverse) < 1e-12
    assert bare.check is bare.plane_vectors is bare.pixel_vectors is None


@pytest.mark.parametrize(
    ("svdlim", "maxmodes", "kept", "used"),
    [
        (1.1e-4, 0, 24, "gram"),
        (0.9e-4, 0, 25, "svd"),
        (1.1e-7, 0, 42, "svd"),
        (0, 0, 60, "svd"),
        (0, 20, 20, "gram"),
        (0, 50, 50, "svd"),
    ],
)
def test_gram_gives_way_where_it_cannot_resolve(rng, gpu, svdlim, maxmodes, kept, used):
    values = 10 ** (-np.arange(60) / 6)
    matrix = with_spectrum(rng, values, (60, 200))
    result = pinv(matrix, svdlim, maxmodes, gpu=gpu)
    assert (result.kept, result.method) == (kept, used)
    assert relative_error(result.inverse, plain_pinv(matrix, 0.9 * values[kept - 1])) < 1e-5


@pytest.mark.parametrize("weakest", [1.01e-2, 0.99e-2, 1.01e-4])
def test_float32_products_are_used_only_while_they_are_good_enough(rng, gpu, weakest):
    # The worst case: all the other modes are strong, and their rounding lands on the weak one.
    matrix = np.float32(with_spectrum(rng, np.r_[np.ones(199), weakest], (200, 300)))
    result = pinv(matrix, 0, gpu=gpu)
    assert (result.kept, result.method) == (200, "gram")
    assert relative_error(result.inverse, plain_pinv(matrix, 0)) < 5e-5


def test_gram_separates_close_neighbours_at_its_floor(rng, gpu):
    values = np.r_[np.ones(100), 1.001e-4, 0.999e-4, np.full(8, 1e-9)]
    matrix = with_spectrum(rng, values, (110, 400))
    result = pinv(matrix, 1e-4, gpu=gpu)
    assert (result.kept, result.method) == (101, "gram")
    assert relative_error(result.inverse, plain_pinv(matrix, 1e-4)) < 1e-4


@both_methods
def test_svdlim_0_does_not_invert_rounding(rng, gpu, method):
    matrix = rng.standard_normal((10, 30), np.float32)
    matrix[7] = matrix[2]
    result = pinv(matrix, 0, method=method, gpu=gpu)
    assert result.kept == 9
    assert relative_error(result.inverse, plain_pinv(matrix, 1e-12)) < 1e-5


@both_methods
def test_masked_entries_take_no_part_and_may_be_nan(rng, gpu, method):
    matrix = rng.standard_normal((12, 5, 8), np.float32)
    mask, modemask = rng.random((5, 8)) > 0.3, (np.arange(12) % 5).reshape(3, 4)
    used = (modemask.ravel() != 0)[:, None, None] & mask
    spoilt = np.where(used, matrix, np.nan)
    result = pinv(spoilt, mask=mask, modemask=modemask, method=method, gpu=gpu)
    assert relative_error(result.inverse, plain_pinv(matrix * used, 0.01)) < 1e-5
    assert not result.inverse[~used].any()
    assert np.abs(result.check - np.diag(modemask.ravel() != 0)).max() < 1e-5
    assert result.singular_values.shape == (12,)
    assert result.plane_vectors.shape == (9, 12)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", ">i4", "float16", ">f4", "longdouble"])
def test_any_real_dtype_and_layout(rng, gpu, dtype):
    matrix = rng.integers(-128, 3, (30, 6)).clip(0 if dtype == "bool" else None).astype(dtype).T
    before = matrix.copy()
    assert relative_error(pinv(matrix, gpu=gpu).inverse, plain_pinv(matrix, 0.01)) < 1e-5
    assert relative_error(pca(matrix, gpu=gpu).mean, rows(matrix).mean(axis=0)) < 1e-6
    assert np.array_equal(matrix, before)


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f4", 1e-30), ("f4", 1e30), ("f8", 1e-200), ("f8", 1e200)]
)
def test_units_do_not_matter(rng, gpu, dtype, scale):
    matrix = rng.standard_normal((6, 20))
    result = pinv((matrix * scale).astype(dtype), gpu=gpu)
    assert relative_error(result.inverse * scale, plain_pinv(matrix, 0.01)) < 1e-5
    assert np.abs(result.check - np.eye(6)).max() < 1e-5


ONES = np.ones((3, 4, 5), np.float32)


@pytest.mark.parametrize(
    ("kernel", "cube", "options", "cause"),
    [
        (pinv, np.ones(5), {}, r"shape \(5,\) is neither"),
        (pinv, np.ones((0, 5)), {}, "is neither"),
        (pinv, ONES * 1j, {}, "not real"),
        (pinv, ONES * 0, {}, "all zero"),
        (pinv, [[1, np.nan], [-np.inf, 1]], {}, "2 values that are NaN or infinite"),
        (pinv, [[1, 2], [-np.inf, 1]], {}, "1 values that are NaN or infinite"),
        (pinv, np.float32([[2e-38, 2e-38], [2e-38, 2.2e-38]]), {}, "would overflow float32"),
        (pinv, ONES, {"mask": np.ones((5, 4))}, "mask: .* transpose"),
        (pinv, ONES, {"modemask": np.ones(4)}, "modemask: .* one per plane"),
        (pinv, ONES, {"mask": np.zeros(20)}, "mask: it is all zero"),
        (pinv, ONES, {"modemask": [1, np.nan, 1]}, "modemask: it holds NaN"),
        (pinv, ONES, {"svdlim": 1}, "svdlim"),
        (pinv, ONES, {"svdlim": np.nan}, "svdlim"),
        (pinv, ONES, {"maxmodes": -1}, "maxmodes"),
        (pinv, ONES, {"method": "qr"}, "method"),
        (pca, ONES, {"nmodes": 1.5}, "nmodes"),
        (pca, np.full((7, 3), 0.1), {}, "planes are all the same"),
        (pca, np.diag([1e200, 1e200]), {}, "variances would overflow"),
    ],
)
def test_bad_input_is_refused_with_its_cause(gpu, kernel, cube, options, cause):
    with pytest.raises(BadInput, match=cause):
        kernel(cube, **options, gpu=gpu)


def test_a_missing_gpu_is_an_error():
    with pytest.raises(NotFound, match="GPU 50 is not available"):
        pinv(ONES, gpu=50)


@pytest.mark.gpu
def test_a_cube_on_the_card_is_taken_and_left_alone(rng):
    import cupy

    cube = rng.standard_normal((6, 500_000))  # large enough to be fetched with threads
    on_card = cupy.asarray(cube)
    assert relative_error(pinv(on_card, gpu=0).inverse, plain_pinv(cube, 0.01)) < 1e-10
    assert pca(on_card, 2, submean=False, gpu=0).modes.shape == (2, 500_000)
    assert np.array_equal(on_card.get(), cube)


@pytest.mark.parametrize("shape", [(31, 101), (101, 31)])
@pytest.mark.parametrize("kernel", [pinv, pca])
def test_a_job_in_blocks_reports_each_and_gives_the_same(rng, gpu, monkeypatch, kernel, shape):
    cube, reports = rng.standard_normal(shape), []
    whole = kernel(cube)
    monkeypatch.setattr(job, "_BLOCK_WORK", 9000)
    in_blocks = kernel(cube, gpu=gpu, progress=lambda done, total: reports.append(done / total))
    for found, exact in zip(in_blocks, whole, strict=True):
        assert found == exact if isinstance(exact, str) else np.allclose(found, exact, atol=1e-9)
    assert (reports[0], reports[-1], reports) == (0, 1, sorted(reports))
    assert len(set(reports)) > 20


@both_methods
@pytest.mark.parametrize("submean", [True, False])
@pytest.mark.parametrize("nmodes", [0, 1, 7, 1000])
@pytest.mark.parametrize("shape", [(20, 6, 7), (90, 4, 5)])
def test_pca_agrees_with_a_plain_svd(rng, gpu, method, submean, nmodes, shape):
    frames = rng.normal(1000, 30, shape).astype(np.uint16)
    mean = rows(frames).mean(axis=0) * submean
    centred = rows(frames) - mean
    left, values, right = np.linalg.svd(centred, full_matrices=False)
    kept = min(nmodes or 1000, np.linalg.matrix_rank(centred))
    result = pca(frames, nmodes, submean=submean, method=method, gpu=gpu)
    assert (result.method, result.modes.shape) == (method, (kept, *shape[1:]))
    signs = np.sign(np.sum(rows(result.modes) * right[:kept], axis=1))
    coefficients = (left * values)[:, :kept] * signs
    assert relative_error(result.modes, right[:kept] * signs[:, None]) < 1e-5
    assert relative_error(result.coefficients, coefficients) < 1e-5
    variances = coefficients.var(axis=0, ddof=1) if submean else (coefficients**2).mean(axis=0)
    assert np.allclose(result.variances, variances, rtol=1e-8)
    assert result.explained == pytest.approx((coefficients**2).sum() / (centred**2).sum())
    residual = centred - (left * values)[:, :kept] @ right[:kept]
    assert np.abs(rows(result.residual) - residual).max() < 1e-5 * np.abs(centred).max()
    assert np.allclose(result.mean.ravel(), mean)


def test_pca_finds_faint_modes_on_a_bright_masked_background(rng, gpu):
    frames = (1e6 + with_spectrum(rng, [50, 20, 5], (40, 30))).reshape(40, 5, 6)
    mask = rng.random((5, 6)) > 0.2
    frames[:, ~mask] = np.nan
    result = pca(frames, 3, mask=mask, gpu=gpu)
    rebuilt = result.mean + np.tensordot(result.coefficients, result.modes, 1)
    assert np.abs(rebuilt - frames)[:, mask].max() < 1e-8
    assert np.abs(result.residual).max() < 1e-8
    assert not rebuilt[:, ~mask].any()


def test_pca_makes_up_no_modes_beyond_the_rank(rng, gpu):
    frames = rng.integers(-9, 9, (40, 3)) @ rng.integers(-9, 9, (3, 30))
    result = pca(frames, 10, gpu=gpu)
    assert np.abs(result.modes @ result.modes.T - np.eye(3)).max() < 1e-10
