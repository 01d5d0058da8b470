"""The hooks into Triton's interpreter. Imports neither Triton nor NumPy, whose mode and presence are still open."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator

from attnbench._triton import modes
from attnbench._triton.proofs import Proof, Unprovable


def proofs(target: str) -> Iterator[Proof]:
    yield Proof("NumPy", functools.partial(importlib.import_module, "numpy"), precondition=True)
    yield Proof("the interpreter", functools.partial(modes.start_interpreter, target))
    yield Proof("the interpreter's NumPy", _require_trust, precondition=True)
    from attnbench._triton.proofs import interpreted

    for hook, function in interpreted.PROOFS.items():
        yield Proof(f"the interpreter's {hook}", function)


def _require_trust() -> None:
    if reason := modes.interpreter_distrust():
        raise Unprovable(reason)
