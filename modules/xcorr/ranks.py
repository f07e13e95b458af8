"""xcorr's steps over MPI ranks: each takes some images of a batch, or some rows of each image."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe import Run, Step, StreamInfo
from fpsframe.ranks.crew import Part
from fpsframe.ranks.exchange import fetch_rows
from fpsframe.ranks.hiring import Ranks
from fpsframe.ranks.place import Place
from fpsframe.streams.rows import read_rows
from fpsframe.streams.series import Likeness

from ..correlation.ranks import crew_step, part_of
from .geometry import surface_shape
from .kernel import XCorr
from .spread import SpreadXCorr
from .spread_transform import most_ranks

Floats = NDArray[np.float32]


def images_step(
    ranks: Ranks, run: Run, reference: NDArray[Any], images: NDArray[Any], outputs: list[Floats]
) -> Step:
    """`outputs` are the results and, if they are wanted, the surfaces."""
    settings = (run["shift"], len(outputs) > 1, run.gpu, run.threads)
    arguments = [(reference, images[share], *settings) for share in ranks.shares(len(images))]
    crew = ranks.hire(_images_part, arguments, dealt=[images], gathered=outputs)
    run.say(f"the images are split over {len(arguments)} of {ranks.size} ranks")
    return crew_step(crew, outputs[0])


def _images_part(
    place: Place,
    reference: NDArray[Any],
    like: NDArray[Any],
    shift: bool,
    has_surface: bool,
    gpu: int | None,
    threads: int,
) -> Part:
    kernel = XCorr(reference, shift, gpu=place.gpu(gpu), surface=has_surface)
    images, out = like.copy(), np.zeros((len(like), 4), np.float32)
    surfaces = np.zeros((len(like) * has_surface, *surface_shape(reference.shape)), np.float32)
    part = part_of(kernel, kernel.jobs(images, out, surfaces, threads))
    return part._replace(dealt=[images], gathered=[out, surfaces][: 1 + has_surface])


class Frames(NamedTuple):
    """Images in a file or a folder that every rank can read, or in an array on rank 0."""

    like: Likeness
    path: Path | None
    array: NDArray[Any] | None  # (B, h, w)

    @staticmethod
    def of(source: "NDArray[Any] | StreamInfo") -> "Frames":
        like = Likeness(source.shape[-2:], np.dtype(source.dtype).name)
        if isinstance(source, StreamInfo):
            return Frames(like, Path(source.name), None)
        return Frames(like, None, source.reshape(-1, *like.shape))

    def own_rows(self, place: Place, number: int, rows: slice) -> NDArray[Any]:
        """All ranks call this together."""
        if self.path:
            with place.agreeing():
                return read_rows(self.path, number, rows, self.like)
        own = np.empty((rows.stop - rows.start, self.like.shape[1]), self.like.dtype)
        held = own[:0].copy() if self.array is None else self.array[number]
        fetch_rows(place.comm, held, 0, np.arange(rows.start, rows.stop), own)
        return own


def rows_step(
    ranks: Ranks,
    run: Run,
    reference: "NDArray[Any] | StreamInfo",
    images: "NDArray[Any] | StreamInfo",
    outputs: list[Floats],
) -> Step:
    """As `images_step`. What is in a file is given by its description, and is never read whole."""
    count = min(ranks.size, most_ranks(reference.shape))
    frames = [Frames.of(reference), Frames.of(images)]
    numbers = np.arange(len(outputs[0]))
    if frames[1].path:
        run.frame_numbers = numbers
    ours = (frames, outputs, numbers, run["shift"], len(outputs) > 1)
    theirs: tuple[Any, ...] = ([one._replace(array=None) for one in frames], [], *ours[2:])
    crew = ranks.hire(_rows_part, [ours, *[theirs] * (count - 1)])
    with ExitStack() as undo:
        undo.callback(crew.close)
        crew.do_errand()
        undo.pop_all()
    run.say(f"each image's rows are split over {count} of {ranks.size} ranks")
    return crew_step(crew, outputs[0])


def _rows_part(
    place: Place,
    frames: list[Frames],
    outputs: list[Floats],
    numbers: NDArray[np.int64],
    shift: bool,
    has_surface: bool,
) -> Part:
    """Only rank 0 has outputs."""
    reference, images = frames
    kernel = SpreadXCorr(place, reference.like.shape, shift, has_surface)

    def prepare() -> None:
        kernel.set_reference(reference.own_rows(place, 0, kernel.rows))

    def compare() -> None:
        for index, number in enumerate(numbers):
            result = kernel.compare(images.own_rows(place, int(number), kernel.rows))
            if has_surface:
                kernel.collect_surface(outputs[1][index] if outputs else None)
            if outputs:
                outputs[0][index] = result

    return Part(compare, [kernel.limits, numbers], errand=prepare, owner=kernel)
