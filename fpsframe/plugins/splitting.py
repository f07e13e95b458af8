"""Refusing `mpirun` for work that its ranks would only watch."""

from ..errors import Refused
from ..ranks.job import led_ranks
from .chains import chain_of
from .instance import Instance
from .module import Module


def require_split(name: str, module: Module) -> None:
    if led_ranks() and not (module.splits or module.apart):
        raise Refused(f"{name} cannot be split over ranks: call it without mpirun")


def require_split_chain(instance: Instance) -> None:
    """Two members would each keep a thread spinning on every rank, in each other's way."""
    if not led_ranks():
        return
    instance.require()
    members = [member.name for member in chain_of(instance) if member.module().splits]
    if not members:
        raise Refused(f"{instance.name} cannot be split over ranks: run it without mpirun")
    if len(members) > 1:
        raise Refused(f"{' and '.join(members)} are in one chain, and only one can have the ranks")
