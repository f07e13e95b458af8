"""The wavefront in the pupil, in µm: one frozen layer of turbulence, a vibration and the mirror."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe import compiled

Floats = NDArray[np.float32]
SAMPLES = 4  # intervals along a lenslet
_R0_WAVELENGTH = 0.5
_COUPLING = 0.15  # an actuator's effect at its neighbour
_WIND_ANGLE = 0.3  # askew, so that the screen's edge does not bring the same air back


class Optics(NamedTuple):
    screen: Floats  # periodic, for r0 = 1 m
    spacing: float  # of the samples, in m
    pupil: Floats  # 1 inside, 0 outside
    tilt: Floats  # along x, of RMS 1 over the pupil
    influence: Floats  # (actuator, sample) along one axis
    half_spread: Floats  # scratch
    clock: NDArray[np.float64]  # how far the air has moved, in samples; the vibration's phase


def von_karman_screen(side: int, spacing: float, outer_scale: float, rng: Any) -> Floats:
    """White noise filtered by the root of the spectrum, 0.023 (f² + 1/L0²)^(-11/6) rad² m²."""
    down, across = np.fft.fftfreq(side, spacing)[:, None], np.fft.rfftfreq(side, spacing)
    root = np.sqrt(0.023) * (down**2 + across**2 + outer_scale**-2) ** (-11 / 12)
    radians = np.fft.irfft2(np.fft.rfft2(rng.standard_normal((side, side))) * root) / spacing
    return np.asarray(radians * _R0_WAVELENGTH / (2 * np.pi), np.float32)


def make_optics(lenslets: int, diameter: float, outer_scale: float, rng: Any) -> Optics:
    side = lenslets * SAMPLES + 1
    axis, spacing = np.linspace(-1, 1, side), diameter / (side - 1)
    pupil = np.hypot(*np.meshgrid(axis, axis)) <= 1
    tilt = axis / np.broadcast_to(axis, pupil.shape)[pupil].std()
    influence = _COUPLING ** ((np.arange(side) / SAMPLES - np.arange(lenslets + 1)[:, None]) ** 2)
    influence[influence < 1e-12] = 0  # or they would be denormal, and slow
    screen = von_karman_screen(max(512, 2 ** (4 * side).bit_length()), spacing, outer_scale, rng)
    pupil32, tilt32, influence32 = (array.astype(np.float32) for array in (pupil, tilt, influence))
    return Optics(
        screen, spacing, pupil32, tilt32, influence32, np.zeros_like(influence32), np.zeros(2)
    )


@compiled
def disturb(p: Any, optics: Optics, wavefront: Floats) -> None:
    """Move on by one frame, and set the wavefront to what arrives at the mirror."""
    screen, clock, wrap = optics.screen, optics.clock, len(optics.screen) - 1
    clock[0] += p.wind / p.rate / optics.spacing
    clock[1] = (clock[1] + 2 * math.pi * p.frequency / p.rate) % (2 * math.pi)
    x, y = clock[0] * math.cos(_WIND_ANGLE), clock[0] * math.sin(_WIND_ANGLE)
    right, down = np.float32(x % 1), np.float32(y % 1)
    strength = np.float32(p.r0 ** (-5 / 6) if p.atmosphere else 0.0)
    shake = np.float32(p.vibration * math.sin(clock[1]))
    for row in range(len(wavefront)):
        upper, lower = screen[(int(y) + row) & wrap], screen[(int(y) + row + 1) & wrap]
        for column in range(len(wavefront)):
            here, beside = (int(x) + column) & wrap, (int(x) + column + 1) & wrap
            above = upper[here] + right * (upper[beside] - upper[here])
            below = lower[here] + right * (lower[beside] - lower[here])
            turbulence = strength * (above + down * (below - above))
            wavefront[row, column] = turbulence + shake * optics.tilt[column]


@compiled
def reflect(optics: Optics, command: Floats, wavefront: Floats) -> None:
    """Add the mirror's shape. A Gaussian influence function is spread one axis at a time."""
    influence, half = optics.influence, optics.half_spread
    actuators, side = influence.shape
    half[:] = 0
    for row, column in np.ndindex(actuators, actuators):
        for x in range(side):
            half[row, x] += command[row * actuators + column] * influence[column, x]
    for row, y in np.ndindex(actuators, side):
        if influence[row, y]:
            for x in range(side):
                wavefront[y, x] += influence[row, y] * half[row, x]


@compiled
def piston_and_variance(wavefront: Floats, pupil: Floats) -> tuple[float, float]:
    area = total = squares = 0.0
    for y, x in np.ndindex(pupil.shape):
        lit = float(pupil[y, x] * wavefront[y, x])
        area, total, squares = area + float(pupil[y, x]), total + lit, squares + lit * lit
    return total / area, max(squares / area - (total / area) ** 2, 0.0)
