"""Finding the spots of a Shack-Hartmann reference, on a square or hexagonal grid."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft, ndimage, spatial

from fpsframe.errors import BadInput
from fpsframe.gpu.arrays import on_host

from ..images import image_misfit

_LEAST_REPETITION = 0.3  # of the autocorrelation at one pitch, against that at zero
_LEAST_SIGNIFICANCE = 6  # in units of the noise
_FAINTEST_SHARE = 0.1  # of a bright spot's height
_FINE_PITCH = 12  # px
_OFF_GRID = 0.2  # in pitches
_SIGMA_PER_MEDIAN_DEVIATION = 1.4826
_NO_GRID = "the frame shows no regular grid of spots"

Array = NDArray[np.float64]


class Grid(NamedTuple):
    centres: Array  # (K, 2): x and y, row by row
    pitch: float  # px, between nearest neighbours
    angle: float  # degrees from +x towards +y, of the grid's axis nearest to +x
    background: float  # the level and the noise of a pixel away from the spots
    noise: float


def _robust_sigma(values: Array) -> float:
    return float(_SIGMA_PER_MEDIAN_DEVIATION * np.median(np.abs(values - np.median(values))))


def _without_hot_pixels(image: Array, medians: Array) -> Array:
    """Even the sharpest spot lifts a neighbour by an eighth of its height; a hot pixel does not."""
    ring = np.arange(9).reshape(3, 3) != 4
    around = ndimage.maximum_filter(image, footprint=ring, mode="mirror")
    floor = ndimage.percentile_filter(image, 30, size=5)
    is_hot = image - floor > 8 * (around - floor)
    return np.where(is_hot, medians, image)


def _noise_of_darkest(image: Array) -> float:
    """From the spread of the lowest pixels, which holds where spots fill the frame."""
    lowest, low = np.percentile(image, (2.3, 15.9))  # two sigmas, and one, below a normal's mean
    return float(low - lowest)


def _lattice_steps(spots: Array) -> Array:
    """The shortest steps (x, y) from a spot to its neighbours, one of each opposite pair."""
    # The root evens out bright and faint spots; the high-pass removes the pupil's outline.
    even = np.sqrt(np.maximum(spots, 0))
    even -= ndimage.gaussian_filter(even, min(spots.shape) / 16)
    shape = [fft.next_fast_len(2 * length) for length in spots.shape]
    likeness = fft.fftshift(fft.irfft2(np.abs(fft.rfft2(even, shape)) ** 2, shape))
    is_summit = likeness == ndimage.maximum_filter(likeness, 3)
    places = np.argwhere(is_summit & (likeness > _LEAST_REPETITION * likeness.max()))
    heights, steps = likeness[tuple(places.T)], (places - np.array(shape) // 2)[:, ::-1]
    # Near zero, noise and the spots' own shape make summits with no valley before them.
    halfway = likeness[tuple((places + np.array(shape) // 2).T // 2)]
    steps = steps[
        (heights - halfway > _LEAST_REPETITION / 2 * likeness.max()) & (steps @ [1e-3, 1] > 0)
    ]
    lengths = np.hypot(*steps.T)
    nearest = steps[lengths < 1.25 * lengths.min(initial=np.inf)]
    if len(nearest) < 2:
        raise BadInput(_NO_GRID)
    return np.asarray(nearest, np.float64)


def _centre_of_gravity(image: Array, start: Array, reach: int) -> Array:
    """Of what is above a fifth of the spot's height, around a place (x, y)."""
    left, top = np.maximum(np.round(start).astype(int) - reach, 0)
    right, bottom = np.round(start).astype(int) + reach + 1
    cell = image[top:bottom, left:right] - image[top:bottom, left:right].min()
    y, x = ndimage.center_of_mass(np.maximum(cell - cell.max() / 5, 0))
    return np.array([left + x, top + y])


def _neighbours(centres: Array, steps: Array, pitch: float) -> NDArray[Any]:
    """For each centre and each step, forward then back, the index of the centre there, or K."""
    wanted = centres[:, None] + np.concatenate([steps, -steps])
    slack = _OFF_GRID * pitch + 0.7  # the steps are whole pixels
    return np.asarray(spatial.KDTree(centres).query(wanted, distance_upper_bound=slack)[1])


def _summits(heights: Array, pitch: float, noise: float) -> Array:
    """(x, y) of the peaks that could be spots. A flat top, as of a saturated one, counts once."""
    is_top = (heights == ndimage.maximum_filter(heights, round(0.7 * pitch) | 1)) & (heights > 0)
    tops, count = ndimage.label(is_top)
    places = np.reshape(ndimage.center_of_mass(heights, tops, range(1, count + 1)), (-1, 2))
    peaks = np.array(ndimage.maximum(heights, tops, range(1, count + 1)))
    # A spot that the frame's edge cuts would be put in the wrong place.
    whole = ((places >= pitch / 4) & (places <= np.subtract(heights.shape, 1 + pitch / 4))).all(
        axis=1
    )
    usable = whole & (peaks > _LEAST_SIGNIFICANCE * noise)
    bright = np.percentile(peaks[usable], 90) if usable.any() else np.inf
    return np.asarray(places[usable & (peaks > _FAINTEST_SHARE * bright), ::-1])


def shgrid(frame: ArrayLike) -> Grid:
    """The spots that have two neighbours where the grid calls for them. Hot pixels are ignored."""
    image = on_host(frame, "the frame").astype(np.float64)
    if reason := image_misfit(image.shape):
        raise BadInput(f"the frame's {reason}")
    finite = np.isfinite(image)
    image[~finite] = np.median(image[finite]) if finite.any() else 0
    grain = _robust_sigma(np.diff(image)) / np.sqrt(2)
    # The median also removes clusters of hot pixels, but the spots of a fine grid with them.
    medians = ndimage.median_filter(image, 3)
    cleaned = _without_hot_pixels(image, medians)
    try:
        steps = _lattice_steps(cleaned - np.median(cleaned))
    except BadInput:
        steps = _lattice_steps(medians - np.median(medians))
    pitch = float(np.hypot(*steps.T).mean())
    smooth = ndimage.gaussian_filter(cleaned if pitch < _FINE_PITCH else medians, pitch / 16)
    floor = ndimage.grey_opening(smooth, size=round(pitch) | 1)
    starts = _summits(
        smooth - floor, pitch, min(grain, _noise_of_darkest(image)) / max(pitch / 8, 1)
    )
    reach = max(int(pitch / 2 - 0.5), 1)
    centres = np.reshape([_centre_of_gravity(cleaned, start, reach) for start in starts], (-1, 2))
    centres = centres[(_neighbours(centres, steps, pitch) < len(centres)).sum(axis=1) >= 2]
    if len(centres) < 4:
        raise BadInput(_NO_GRID)
    unmarked = np.ones(image.shape, bool)
    unmarked[tuple(np.round(centres[:, ::-1]).astype(int).T)] = False
    distances = ndimage.distance_transform_edt(unmarked)
    between = image[distances >= min(0.55 * pitch, distances.max())]
    return _described(centres, steps, pitch, float(np.median(between)), _robust_sigma(between))


def _described(centres: Array, steps: Array, pitch: float, background: float, noise: float) -> Grid:
    ahead = _neighbours(centres, steps, pitch)[:, : len(steps)].T
    apart = [centres[row[row < len(centres)]] - centres[row < len(centres)] for row in ahead]
    measured = np.array([moves.mean(axis=0) for moves in apart if len(moves)])
    along = measured[np.argmax(np.abs(measured[:, 0]) / np.hypot(*measured.T))]
    along = along * np.sign(along[0]) / np.hypot(*along)
    pitch, across = float(np.hypot(*measured.T).mean()), centres @ (-along[1], along[0])
    by_row = np.argsort(across)
    rows = np.cumsum(np.diff(across[by_row], prepend=across.min()) > pitch / 3)
    in_order = centres[by_row][np.lexsort((centres[by_row] @ along, rows))]
    return Grid(
        in_order, pitch, float(np.degrees(np.arctan2(along[1], along[0]))), background, noise
    )
