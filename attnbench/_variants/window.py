"""A sliding window: a query sees the keys that are less than `window` from its diagonal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from attnbench._variants._base import Variant

if TYPE_CHECKING:
    from attnbench._model.case import Case


class Window(Variant):
    unused = 0
    # Not window_size: FlashAttention's is one less.
    other_names = ("sliding_window",)
    test_value = 100
    test_length = 511
    is_length = True

    def problem(self, case: Case) -> str:
        return f"window is {case.window}, and must be a number of keys, or 0 for none." if case.window < 0 else ""

    def band(self, case: Case) -> tuple[float, float]:
        return 1 - case.window, case.window - 1


VARIANT = Window()
