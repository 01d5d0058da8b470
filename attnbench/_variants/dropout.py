"""Dropout of the weights. The backend draws the mask, so a check recovers it for the reference, and tests it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from attnbench._variants._base import Variant

if TYPE_CHECKING:
    from attnbench._model.case import Case


class Dropout(Variant):
    unused = 0.0
    other_names = ("dropout_p",)
    test_value = 0.25

    def problem(self, case: Case) -> str:
        return "" if 0 <= case.dropout < 1 else f"dropout is {case.dropout}, and must be at least 0 and under 1."


VARIANT = Dropout()
