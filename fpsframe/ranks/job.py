"""The way into a job. It is light, since every `fps call` and `fps run` comes through here."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..errors import Refused
from .launcher import join_world, launched_size

if TYPE_CHECKING:
    from .hiring import Ranks

_led: "Ranks | None" = None


def led_ranks() -> "Ranks | None":
    """The ranks that this process leads, inside `over_ranks`."""
    return _led


def over_ranks[Result](work: Callable[[], Result], purpose: object = None) -> Result | None:
    """`work()` on rank 0, whose calls and loops get the other ranks' help; those give None.

    Every rank must come here, in the same folder and with an equal `purpose`. Without `mpirun`
    this is just `work()`.
    """
    global _led
    if launched_size() == 1:
        return work()
    world = join_world()
    from .place import ending_the_job_on_failure

    with ending_the_job_on_failure():
        purposes = world.gather((os.getcwd(), purpose))
        from .hiring import Ranks, await_hire

        if purposes is None:
            await_hire(world)
            return None
    with Ranks(world) as ranks:
        if differing := [rank for rank, other in enumerate(purposes) if other != purposes[0]]:
            raise Refused(
                f"ranks 0 and {differing[0]} have different arguments or working folders: "
                "give --alone if each is to do work of its own"
            )
        _led = ranks
        try:
            return work()
        finally:
            _led = None
