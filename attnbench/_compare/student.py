"""Student's t distribution. SciPy has it, but the controller must run where only pure Python can be added."""

from __future__ import annotations

import functools
import math

# Beyond this many degrees of freedom the quantiles hardly move, and the series gets long.
_MOST_FREEDOM = 200


def critical_value(risk: float, freedom: int) -> float:
    """The t that is exceeded, in either direction, with probability `risk`."""
    return _solve(risk, min(freedom, _MOST_FREEDOM))


@functools.cache
def _solve(risk: float, freedom: int) -> float:
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        low, high = (angle, high) if 1 - _central_mass(angle, freedom) > risk else (low, angle)
    return math.sqrt(freedom) * math.tan(high)


def _central_mass(angle: float, freedom: int) -> float:
    """P(|T| < sqrt(freedom) * tan(angle)), by the finite series for whole degrees of freedom."""
    odd = freedom % 2
    total, term = 0.0, math.cos(angle) if odd else 1.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return 2 / math.pi * (angle + math.sin(angle) * total) if odd else math.sin(angle) * total
