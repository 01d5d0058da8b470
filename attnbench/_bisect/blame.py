"""Which swaps to try, and what they prove."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from attnbench._bisect.records import Component, Mark

# Gives one end, named by its mark, the other end's version of a component.
Swap = Callable[[Component, Mark], Mark]


@dataclass(frozen=True)
class Blame:
    component: Component
    host: Mark  # the end in which swapping it turned the result, and in which its versions can be searched


@dataclass(frozen=True)
class NoCulprit:
    """No component causes it alone."""

    needed: list[Component]  # the bad end is fixed by taking any one of these from the good end
    untested: list[Component]  # could be swapped in neither direction


def blame(differing: Sequence[Component], swap: Swap) -> Blame | NoCulprit:
    """No swap is asked for twice."""
    forward: dict[Component, Mark] = {}
    backward: dict[Component, Mark] = {}
    for component in differing:
        forward[component] = swap(component, Mark.GOOD)
        if forward[component] is Mark.BAD:
            return Blame(component, Mark.GOOD)
    # An old ptxas refuses newer PTX, and an old Triton a newer ptxas, so a pairing may work in one direction only.
    for component in (each for each in differing if forward[each] is Mark.SKIP):
        backward[component] = swap(component, Mark.BAD)
        if backward[component] is Mark.GOOD:
            return Blame(component, Mark.BAD)
    if {Component.TRITON, Component.PTXAS} <= set(differing) and swap(Component.TRITON_WHEEL, Mark.GOOD) is Mark.BAD:
        return Blame(Component.TRITON_WHEEL, Mark.GOOD)
    backward |= {each: swap(each, Mark.BAD) for each in differing if each not in backward}
    return NoCulprit(
        needed=[each for each in differing if backward[each] is Mark.GOOD],
        untested=[each for each in differing if forward[each] is backward[each] is Mark.SKIP],
    )
