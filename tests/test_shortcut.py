"""Kernels answer an array like the last through the C API, which must let nothing else by."""

import gc
import pickle
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
from fpsframe.modules.centroider import Centroider
from fpsframe.modules.mvm import MVM

from fpsframe import BadInput, Refused

RNG = np.random.default_rng(0)
MODES, X = RNG.standard_normal((70, 6, 6), np.float32), RNG.random((6, 6), np.float32)


@pytest.mark.parametrize(
    "other",
    [
        X.T,
        X[::-1],
        X.ravel(),
        X.tolist(),
        X.astype(">f4"),
        (X * 100).astype(np.int32),
        np.ma.array(X),
        pickle.loads(pickle.dumps(X)),
    ],
    ids=["turned", "flipped", "flat", "list", "swapped", "integers", "subclass", "unpickled"],
)
def test_an_array_that_only_resembles_the_last_gets_its_own_result(other):
    mvm, centroider = MVM(MODES), Centroider(2, 3)
    plain = np.asarray(other, float).reshape(6, 6)
    for _ in range(2):
        mvm(X), mvm(X), centroider(X), centroider(X)
        exact = MODES.reshape(70, -1).astype(float) @ plain.ravel()
        np.testing.assert_allclose(mvm(other)[0], exact, atol=1e-5 * np.abs(exact).max())
        if np.ndim(other) == 2:
            flux = plain.reshape(2, 3, 2, 3).sum(axis=(1, 3))
            np.testing.assert_allclose(centroider(other).flux[0], flux, rtol=1e-6)


def test_what_was_refused_at_first_is_refused_later_too():
    mvm = MVM(MODES)
    first, second = mvm(X), mvm(X)
    np.testing.assert_array_equal(first, second)
    assert not np.shares_memory(first, second)
    assert np.isnan(mvm(X * np.float32("nan"))).all()
    for wrong in (X[:5], None):
        with pytest.raises(BadInput):
            mvm(wrong)
    mvm.close()
    with pytest.raises(Refused, match="closed"):
        mvm(X)


@pytest.mark.parametrize(
    "hold",
    [lambda y: lambda: y, lambda y: y[0].view, lambda y: memoryview(y).tolist, weakref.ref],
    ids=["itself", "view", "buffer", "weakly"],
)
def test_a_result_never_changes_under_whoever_holds_it(hold):
    mvm = MVM(MODES)
    first, held = mvm(X).ravel(), hold(mvm(X))
    for _ in range(5):
        mvm(2 * X)
        assert held() is None or np.array_equal(np.ravel(held()), first)


@pytest.mark.parametrize(
    "spoil",
    [lambda y: y.setflags(write=False), lambda y: y.resize(7, refcheck=False), lambda y: y.fill(9)],
    ids=["frozen", "shrunk", "filled"],
)
def test_what_a_caller_did_to_one_result_shows_in_no_other(spoil):
    mvm = MVM(MODES)
    first = mvm(X)
    for _ in range(5):
        result = mvm(X)
        assert result.flags.writeable
        np.testing.assert_array_equal(result, first, strict=True)
        spoil(result)


def test_a_result_may_be_the_next_input():
    doubler = MVM(2 * np.eye(20, dtype=np.float32)[::-1])
    x = np.arange(20, dtype=np.float32)[None]
    np.testing.assert_array_equal(doubler(doubler(doubler(doubler(doubler(doubler(x)))))), 64 * x)


def test_calls_leak_neither_memory_nor_references():
    mvm, centroider, strided = MVM(MODES), Centroider(2, 3), X.T

    def call_all(times):
        for _ in range(times):
            mvm(X), mvm(strided), centroider(X), centroider(strided)
        gc.collect()
        counted = (X, X.dtype, None, type(centroider(X)))
        return np.array([tracemalloc.get_traced_memory()[0], *map(sys.getrefcount, counted)])

    tracemalloc.start()
    try:
        call_all(1)
        before, after = call_all(10), call_all(5000)
    finally:
        tracemalloc.stop()
    assert (np.abs(after - before) < [20_000, 100, 100, 100, 100]).all()
