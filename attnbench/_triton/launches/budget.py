"""Ends an interpreted launch that would take too long."""

from __future__ import annotations

import contextlib
import math
import signal
import time
from collections.abc import Callable, Iterator
from typing import Any

from triton.runtime import interpreter

_LOOK_EVERY_S = 0.25
# The first program also rewrites the kernel's source, so the pace is judged only after this long.
_SETTLED_AFTER_S = 1.0


class OverBudget(BaseException):
    """No Exception, which Triton would take for the kernel's."""


@contextlib.contextmanager
def limited(seconds: float, tick: Callable[[], None], *, give_up_early: bool) -> Iterator[None]:
    """Of CPU time, so that a busy machine changes nothing. It can give up once the pace shows that it must."""
    builder, started = interpreter.interpreter_builder, time.process_time()
    builder.grid_dim = builder.grid_idx = None
    begun = 0.0  # it never falls, since a launch with a racing load is repeated

    def look(*_: Any) -> None:
        nonlocal begun
        tick()
        begun = max(begun, _share_begun(builder))
        spent = time.process_time() - started
        expected = spent / begun if give_up_early and begun and spent > _SETTLED_AFTER_S else spent
        if expected > seconds:
            signal.setitimer(signal.ITIMER_PROF, 0)
            raise OverBudget

    signal.signal(signal.SIGPROF, look)
    signal.setitimer(signal.ITIMER_PROF, _LOOK_EVERY_S, _LOOK_EVERY_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _share_begun(builder: Any) -> float:
    if not (builder.grid_dim and builder.grid_idx):
        return 0.0
    (x, y, z), (_, height, depth) = builder.grid_idx, builder.grid_dim
    return float(((x * height + y) * depth + z + 1) / math.prod(builder.grid_dim))
