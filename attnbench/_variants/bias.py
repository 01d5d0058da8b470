"""A bias, shaped (1, H, Sq, Sk), that is added to the scaled scores. It takes no gradient."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from attnbench._variants._base import Maker, Mistake, Place, Variant

if TYPE_CHECKING:
    from torch import Tensor

    from attnbench._model.case import Case

# Fused kernels require its rows to start at multiples of this.
_ROW_ALIGNMENT = 16


class Bias(Variant):
    def problem(self, case: Case) -> str:
        return "packed sequences take no bias." if case.varlen else ""

    def inputs(self, case: Case, make: Maker) -> dict[str, Tensor]:
        shape = (1, case.heads, case.seq_len, -(-case.kv_len // _ROW_ALIGNMENT) * _ROW_ALIGNMENT)
        bias = make.empty(shape, "bf16" if case.dtype == "fp8" else case.dtype)[..., : case.kv_len]
        return {"bias": bias.copy_(make.normal(bias.shape))}

    def bias(self, place: Place, inputs: Mapping[str, Tensor]) -> Tensor:
        return inputs["bias"][0, place.head, place.row, place.key]

    def mistakes(self, case: Case, inputs: Mapping[str, Tensor]) -> Iterator[Mistake]:
        yield Mistake("no bias", {"bias": False})
        yield Mistake("the bias added before the scale", inputs={"bias": inputs["bias"].float() * case.softmax_scale})


VARIANT = Bias()
