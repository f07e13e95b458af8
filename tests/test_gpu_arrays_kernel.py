"""Kernels take arrays that are on the card, and give there what they give on the CPU."""

import numpy as np
import pytest
from fpsframe.modules.centroider import Centroider
from fpsframe.modules.mvm import MVM
from fpsframe.modules.normxcorr import NormXCorr, grid_points
from fpsframe.modules.xcorr import XCorr
from support import speckle

pytestmark = pytest.mark.gpu

BASE = np.uint16(3000 + 500 * speckle((120, 120)))
KERNELS = {
    "mvm": lambda gpu: MVM(np.stack([BASE, BASE.T]) / 1e9, gpu),
    "centroider": lambda gpu: Centroider(20, 6, 3000, noise=0.1, seed=1, gpu=gpu),
    "normxcorr": lambda gpu: NormXCorr(BASE, grid_points(BASE.shape, 10, 5), 10, gpu=gpu),
    "xcorr": lambda gpu: XCorr(BASE, surface=True, gpu=gpu),
}


class Foreign:
    """An array of some other library, known only by the interface."""

    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


@pytest.mark.parametrize("name", KERNELS)
def test_results_equal_the_cpus(name, gpu, rng):
    import cupy

    image = np.uint16(3000 + 500 * speckle((120, 120), (1.3, -2.6)) + rng.normal(0, 20, (120, 120)))
    strided = cupy.asarray(np.repeat(image, 2, axis=1))[:, ::2]
    for given in (Foreign(cupy.asarray(image)), Foreign(strided)):
        for found, wanted in zip(
            KERNELS[name](gpu)(given), KERNELS[name](None)(image), strict=True
        ):
            np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=2e-4)


def test_a_resident_kernel_makes_room_for_the_others():
    centroider = KERNELS["centroider"](0)
    with MVM(np.ones((3, 4)), 0, gpu_path="resident") as mvm:
        assert mvm.path == "resident"
        centroider(BASE)
        assert (mvm.path, mvm(np.ones(4)).tolist()) == ("graph", [[4, 4, 4]])
        del centroider
        assert mvm.path == "resident"
