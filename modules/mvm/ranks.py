"""The product over MPI ranks: each has some rows of the matrix, on its CPU or on a card."""

from typing import Any

from numpy.typing import NDArray

from fpsframe.native.memory import aligned_zeros
from fpsframe.ranks.crew import Part
from fpsframe.ranks.hiring import Ranks
from fpsframe.ranks.place import Place

from .product import local_product


class RanksProduct:
    """`multiply` sends `x` to every rank, and gathers their rows of `y`."""

    def __init__(
        self, ranks: Ranks, weights: NDArray[Any], gpu: int | None, path: str, threads: int
    ) -> None:
        self.y = aligned_zeros(len(weights), "float32")
        arguments = [(weights[share], gpu, path, threads) for share in ranks.shares(len(weights))]
        self._crew = ranks.hire(_part, arguments, gathered=[self.y])
        self.x = self._crew.part.owner.x
        self.multiply, self.close = self._crew.together, self._crew.close

    @property
    def path(self) -> str:
        """Rank 0's."""
        return str(self._crew.part.owner.path)


def _part(place: Place, weights: NDArray[Any], gpu: int | None, path: str, threads: int) -> Part:
    product, (rows, columns) = local_product(weights, place.gpu(gpu), path, threads), weights.shape
    return Part(
        product.multiply,
        shared=[product.x[:columns]],
        gathered=[product.y[:rows]],
        owner=product,
        holding=product,
    )
