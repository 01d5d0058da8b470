"""Each hook's proof: a tiny kernel of ours shows its effect, before it judges anyone's. Standard library only.

Proofs install hooks for good, so they need a process of their own, in which Triton has compiled nothing.
"""

from __future__ import annotations

import enum
import functools
import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from attnbench._triton import modes
from attnbench._triton.fake_cuda.targets import target_named


class Group(enum.Enum):
    """The hooks of one kind of worker process."""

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
    # Triton settles on a mode as it is imported, so a module with kernels is imported after its mode has started.
    if group is Group.COMPILER:
        yield Proof("the fake driver", functools.partial(modes.start_compiler, where))
        from attnbench._triton.proofs import compiler

        yield from compiler.proofs(target_named(where))
    elif group is Group.INTERPRETER:
        yield Proof("NumPy", functools.partial(importlib.import_module, "numpy"), precondition=True)
        yield Proof("the interpreter", functools.partial(modes.start_interpreter, where))
        yield Proof("the interpreter's NumPy", _require_numpy, precondition=True)
        from attnbench._triton.proofs import interpreter

        yield from (Proof(f"the interpreter's {hook}", run) for hook, run in interpreter.PROOFS.items())
    else:
        from attnbench._triton.proofs import gpu, inductor

        others = {Group.INDUCTOR: inductor.proofs, Group.GPU: gpu.proofs, Group.GPU_INDUCTOR: gpu.inductor_proofs}
        yield from others[group](where)


def _require_numpy() -> None:
    if reason := modes.numpy_refusal():
        raise Unprovable(reason)
