"""A soft cap: a scaled score s becomes `softcap` * tanh(s / `softcap`), as in Gemma 2."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from attnbench._variants._base import Mistake, Variant

if TYPE_CHECKING:
    from torch import Tensor

    from attnbench._model.case import Case


class Softcap(Variant):
    unused = 0.0
    other_names = ("logit_cap", "logits_soft_cap", "attn_logit_softcapping")
    # Low enough to show on usual logits. A lower one would overflow a tanh made of exponentials, as no model's does.
    test_value = 10.0

    def problem(self, case: Case) -> str:
        return "" if 0 < case.softcap < math.inf else f"softcap is {case.softcap}, and must be positive, or 0 for none."

    def scores(self, case: Case, scores: Tensor) -> Tensor:
        return (scores / case.softcap).tanh() * case.softcap

    def score_gradients(self, case: Case, gradients: Tensor, given: Callable[[], Tensor]) -> Tensor:
        return gradients * (1 - (given() / case.softcap).tanh().square())

    def mistakes(self, case: Case, inputs: Mapping[str, Tensor]) -> Iterator[Mistake]:
        yield Mistake("no soft cap", {"softcap": 0.0})
        yield Mistake("the soft cap before the scale", {"softcap": case.softcap * case.softmax_scale})
        yield Mistake("the soft cap after the mask", masked_score=-case.softcap)


VARIANT = Softcap()
