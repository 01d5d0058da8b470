"""The two searches: for the component, by swapping, and along its versions, some of which give no answer."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from attnbench._bisect.records import Component, Mark

# Gives one end, named by its mark, the other end's version of a component.
Swap = Callable[[Component, Mark], Mark]

# So many failures in a row, spread over the whole range, have one cause, such as a compiler that is missing.
MOST_SKIPS_IN_A_ROW = 12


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


def narrow(length: int, test: Callable[[int], Mark], first: Collection[int] = ()) -> tuple[int, int]:
    """The last good place and the first bad, on a line whose ends are known. Places in `first` are tested first."""
    good, bad = 0, length - 1
    skipped: set[int] = set()
    in_a_row = 0
    while in_a_row < MOST_SKIPS_IN_A_ROW and (place := _next_place(good, bad, skipped, first)) is not None:
        mark = test(place)
        in_a_row = in_a_row + 1 if mark is Mark.SKIP else 0
        if mark is Mark.GOOD:
            good = place
        elif mark is Mark.BAD:
            bad = place
        else:
            skipped.add(place)
    return good, bad


def _next_place(good: int, bad: int, skipped: set[int], first: Collection[int]) -> int | None:
    """The middle of the widest untested stretch, since the neighbours of a broken commit tend to be broken too."""
    untested = [place for place in range(good + 1, bad) if place not in skipped]
    tested = [good, *sorted(place for place in skipped if good < place < bad), bad]
    low, high = max(itertools.pairwise(tested), key=lambda ends: ends[1] - ends[0])
    choices = [place for place in untested if place in first] or untested
    return min(choices, key=lambda place: abs(2 * place - low - high), default=None)
