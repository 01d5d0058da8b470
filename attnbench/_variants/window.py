"""A sliding window: a query sees the keys that are less than `window` from its diagonal."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from attnbench._variants._base import Mistake, Variant

if TYPE_CHECKING:
    from torch import Tensor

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

    def mistakes(self, case: Case, inputs: Mapping[str, Tensor]) -> Iterator[Mistake]:
        yield Mistake("no window", {"window": 0})
        for size in filter(None, (case.window - 1, case.window + 1)):
            yield Mistake(f"a window of {size}", {"window": size})


VARIANT = Window()
