"""A geometric Shack-Hartmann camera: each lenslet's mean slope moves a Gaussian spot."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe import compiled

from .wavefront import SAMPLES, Floats, Optics

_SPOT_SIGMA = 0.85  # a full width of 2 pixels at half the peak
_MICRORADIANS_IN_ARCSEC = 4.848137
_NOISE_STARTS = 2**18


class Camera(NamedTuple):
    lit: Floats  # the share of each lenslet that is in the pupil
    pixels_per_micron: float  # a spot's motion for that difference across its lenslet
    across: Floats  # scratch: the profiles of one row of spots
    down: Floats
    light: Floats  # scratch: one row of pixels
    normals: Floats  # drawn once; each row of pixels reads them from a random place
    random: NDArray[np.uint64]


def make_camera(optics: Optics, lenslets: int, pixels: int, arcsec: float, rng: Any) -> Camera:
    pupil, width = optics.pupil, lenslets * pixels
    cells = (pupil[:-1, :-1] + pupil[1:, :-1] + pupil[:-1, 1:] + pupil[1:, 1:]) / 4
    return Camera(
        cells.reshape(lenslets, SAMPLES, lenslets, SAMPLES).mean(axis=(1, 3), dtype=np.float32),
        1 / (SAMPLES * optics.spacing * arcsec * _MICRORADIANS_IN_ARCSEC),
        np.zeros((lenslets, pixels), np.float32),
        np.zeros((lenslets, pixels), np.float32),
        np.zeros(width, np.float32),
        rng.standard_normal(_NOISE_STARTS + width, np.float32),
        rng.integers(2**63, size=1, dtype=np.uint64),
    )


@compiled
def _profile(motion: float, profile: Floats) -> None:
    for k in range(profile.size):
        distance = min(abs(k - (profile.size - 1) / 2 - motion) / _SPOT_SIGMA, 7.0)
        profile[k] = math.exp(np.float32(-0.5 * distance**2)) / (_SPOT_SIGMA * math.tau**0.5)


@compiled
def _place_spots(camera: Camera, wavefront: Floats, row: int) -> None:
    top = row * SAMPLES
    for column in range(len(camera.lit)):
        left, rise_across, rise_down = column * SAMPLES, 0.0, 0.0
        for k in range(SAMPLES + 1):
            weight = (0.5 if k in (0, SAMPLES) else 1.0) / SAMPLES
            rise_across += weight * (wavefront[top + k, left + SAMPLES] - wavefront[top + k, left])
            rise_down += weight * (wavefront[top + SAMPLES, left + k] - wavefront[top, left + k])
        _profile(rise_across * camera.pixels_per_micron, camera.across[column])
        _profile(rise_down * camera.pixels_per_micron, camera.down[column])


@compiled
def _read_out(p: Any, camera: Camera, counts: NDArray[np.uint16]) -> None:
    """Photon noise is taken as Gaussian."""
    camera.random[0] = camera.random[0] * np.uint64(6364136223846793005) + np.uint64(1)
    normals = camera.normals[int(camera.random[0] >> np.uint64(40)) % _NOISE_STARTS :]
    light, level, floor = camera.light, np.float32(p.bias + 0.5), np.float32(p.readnoise**2)
    for x in range(counts.size):
        value = level + light[x] + np.sqrt(light[x] + floor) * normals[x]
        counts[x] = np.int32(min(max(value, np.float32(0)), np.float32(65535)))


@compiled
def expose(p: Any, camera: Camera, wavefront: Floats, frame: NDArray[np.uint16]) -> None:
    lenslets, pixels = camera.across.shape
    for row in range(lenslets):
        _place_spots(camera, wavefront, row)
        for y in range(pixels):
            for column in range(lenslets):
                photons = np.float32(p.flux) * camera.lit[row, column] * camera.down[column, y]
                for x in range(pixels):
                    camera.light[column * pixels + x] = photons * camera.across[column, x]
            _read_out(p, camera, frame[row * pixels + y])
