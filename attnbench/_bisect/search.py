"""Binary search along a line of versions, some of which give no answer."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass

from attnbench._bisect.records import Mark

# So many failures in a row, spread over the whole range, have one cause, such as a compiler that is missing.
MOST_SKIPS_IN_A_ROW = 12


@dataclass(frozen=True)
class Bounds:
    """Places on the line. Nothing is known of those between them."""

    good: int
    bad: int


def narrow(length: int, test: Callable[[int], Mark], first: Collection[int] = ()) -> Bounds:
    """The line starts good and ends bad, and neither end is tested. Places in `first` go before the others."""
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
    return Bounds(good, bad)


def _next_place(good: int, bad: int, skipped: set[int], first: Collection[int]) -> int | None:
    """The middle of the widest untested stretch, since the neighbours of a broken commit tend to be broken too."""
    untested = [place for place in range(good + 1, bad) if place not in skipped]
    tested = [good, *sorted(place for place in skipped if good < place < bad), bad]
    low, high = max(itertools.pairwise(tested), key=lambda ends: ends[1] - ends[0])
    choices = [place for place in untested if place in first] or untested
    return min(choices, key=lambda place: abs(2 * place - low - high), default=None)
