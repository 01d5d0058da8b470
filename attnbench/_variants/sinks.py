"""Attention sinks, as in gpt-oss: one logit for each head joins the softmax and the LSE. It takes no gradient."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from attnbench._variants._base import Maker, Mistake, Variant

if TYPE_CHECKING:
    from torch import Tensor

    from attnbench._model.case import Case


class Sinks(Variant):
    other_names = ("sink", "attention_sinks")

    def inputs(self, case: Case, make: Maker) -> dict[str, Tensor]:
        # They take about a fifth of a usual row's weight. Near 0, a long row would hide their absence in its rounding.
        keys_per_row = case.visible_pairs / sum(q_len for q_len, _ in case.lengths)
        return {"sinks": make.normal((case.heads,)) + (math.log(max(keys_per_row, 1)) - 1)}

    def sink(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return inputs["sinks"]

    def mistakes(self, case: Case, inputs: Mapping[str, Tensor]) -> Iterator[Mistake]:
        yield Mistake("no sinks", {"sinks": False})
        yield Mistake("sinks that are scaled like scores", inputs={"sinks": inputs["sinks"] * case.softmax_scale})
        yield Mistake("sinks taken as powers of 2", inputs={"sinks": inputs["sinks"] * math.log(2)})


VARIANT = Sinks()
