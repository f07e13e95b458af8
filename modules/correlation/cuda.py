"""The correlators' GPU kernels: compiled with the CPU's constants, and laid over the card."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fpsframe.gpu.jobs import CardJob
from fpsframe.gpu.launches import Launch
from fpsframe.gpu.programs import c_type, program

from ..images import Shape
from . import peaks, status
from .fft import good_length, unit_circle

_SHARED = {
    name: value
    for module in (status, peaks)
    for name, value in vars(module).items()
    if name.isupper() and isinstance(value, int | float)
}
_PAIR_BYTES = 8
_STATIC_SHARED_BYTES = 1024
_VALUES_PER_THREAD = 32
_MOST_THREADS = 512
_LEAST_THREADS_AT_ONCE = 512  # on a multiprocessor, which limits the registers of each
_MOST_TEAM_BLOCKS = 511
_CACHE_SHARE = 0.7


class Correlations:
    """The kernels of a file that includes transform.cuh, on the current device.

    padded: the least rows and columns of the transform.
    beside, instead: floats of scratch that a team needs after the transform's, and in its place.
    """

    def __init__(
        self,
        source: tuple[str, str],
        padded: tuple[int, int],
        beside: int = 0,
        instead: int = 0,
        **constants: object,
    ) -> None:
        import cupy

        self._source, self._card = source, cupy.cuda.Device().attributes
        half, width = good_length(-(-padded[0] // 2)), good_length(padded[1])
        self._spectrum_shape = half, width
        self._pairs = max(half * (width | 1) + -(-beside // 2), -(-instead // 2))
        self._pairs += -self._pairs % 16  # each team's starts on a cache line
        room = self._card["MaxSharedMemoryPerBlockOptin"] - _STATIC_SHARED_BYTES
        self._spills = self._pairs * _PAIR_BYTES > room
        self._threads = min(-(-half * width // (32 * _VALUES_PER_THREAD)) * 32, _MOST_THREADS)
        self._circles = [cupy.asarray(unit_circle(np.arange(n) / n)) for n in (4 * half, width)]
        self._constants = _SHARED | constants
        self._constants |= {"half": half, "width": width, "scratch_pairs": self._pairs}
        self._constants |= {"spills": int(self._spills), "most_team_blocks": _MOST_TEAM_BLOCKS}
        least_blocks = -(-_LEAST_THREADS_AT_ONCE // self._threads)
        self._constants |= {"threads": self._threads, "least_blocks": least_blocks}

    def launch(self, name: str, dtype: Any, count: int) -> Launch:
        """For so many correlations. Each row of its grid is a team."""
        import cupy

        kernel = program(*self._source, pixel=c_type(dtype), **self._constants).get_function(name)
        scratch_bytes = self._pairs * _PAIR_BYTES
        shared = kernel.max_dynamic_shared_size_bytes = 0 if self._spills else scratch_bytes
        at_once = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
        blocks = at_once(kernel.kernel.ptr, self._threads, shared)
        blocks *= self._card["MultiProcessorCount"]
        if not self._spills:
            return Launch(kernel, (1, min(max(count, 1), blocks)), self._threads, shared)
        # Only so many teams that their scratch stays in the cache.
        team_blocks = round(blocks * scratch_bytes / (_CACHE_SHARE * self._card["L2CacheSize"]))
        teams = max(min(count, blocks // max(team_blocks, 1)), 1)
        grid = min(blocks // teams, _MOST_TEAM_BLOCKS), teams
        return Launch(kernel, grid, self._threads, together=True)

    def job(self, launch: Launch, like: Any, results: Sequence[Shape], *arguments: Any) -> CardJob:
        """The kernel takes a Workspace between its results and these arguments."""
        import cupy

        teams = launch.grid[1] * self._spills
        spill = cupy.empty((teams, self._pairs), np.complex64)
        meetings = cupy.zeros((teams, 1 + _MOST_TEAM_BLOCKS))
        return CardJob(launch, like, results, (spill, meetings, *self._circles), *arguments)

    def spectra(self, reference: Any, dtype: Any, count: int, *arguments: Any) -> Any:
        """What the kernel `prepare` makes of a reference on the card, for images of this dtype."""
        import cupy

        spectra = cupy.empty((count, *self._spectrum_shape), np.complex64)
        launch = self.launch("prepare", dtype, count)
        self.job(launch, (reference.shape, reference.dtype), (), spectra, *arguments).fill(
            reference
        )
        return spectra
