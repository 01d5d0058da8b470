"""Each hook's proof: a tiny kernel of ours shows its effect, before it judges anyone's. Standard library only.

Proofs install hooks for good, so they need a process of their own, in which Triton has compiled nothing.
"""

from __future__ import annotations

import enum
import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass


class Group(enum.Enum):
    """The hooks of one kind of worker process. The value is the module that has their proofs."""

    COMPILER = "compiler"
    INTERPRETER = "interpreter"
    INDUCTOR = "inductor"
    GPU = "gpu"
    GPU_INDUCTOR = "gpu_inductor"


@dataclass(frozen=True)
class Proof:
    hook: str
    run: Callable[[], object]
    # No hook has a part in it. If it fails, the environment is at fault, and each cell will say how.
    precondition: bool = False


class NotShown(Exception):
    """The hook ran without an error, and without its effect."""


class Unprovable(Exception):
    """For a known reason that is no fault of a hook's, and that each cell will give."""


class OutOfReach(Unprovable):
    """The hooks are known not to fit this environment, so the check is left out."""


def expect(what: str, found: object, wanted: object = True) -> None:
    if found != wanted:
        raise NotShown(f"{what}: expected {wanted!r}, got {found!r}")


def expect_error(what: str, kind: type[Exception], call: Callable[[], object]) -> Exception:
    try:
        call()
    except kind as error:
        return error
    raise NotShown(f"{what} was not refused")


def of(group: Group, where: str) -> Iterator[Proof]:
    """In order, each to be run before the next is asked for. `where` is a target, or on a GPU the device."""
    yield from importlib.import_module(f"{__name__}.{group.value}").proofs(where)
