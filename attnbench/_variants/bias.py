"""A bias, shaped (1, H, Sq, Sk), that is added to the scaled scores. It takes no gradient."""

from __future__ import annotations

from typing import TYPE_CHECKING

from attnbench._variants._base import Block, Empty, Variant

if TYPE_CHECKING:
    from torch import Tensor

    from attnbench._model.case import Case

# Fused kernels require its rows to start at multiples of this.
_ROW_ALIGNMENT = 16


class Bias(Variant):
    def problem(self, case: Case) -> str:
        return "packed sequences take no bias." if case.varlen else ""

    def inputs(self, case: Case, empty: Empty) -> dict[str, Tensor]:
        shape = (1, case.heads, case.seq_len, -(-case.kv_len // _ROW_ALIGNMENT) * _ROW_ALIGNMENT)
        return {"bias": empty(shape, "bf16" if case.dtype == "fp8" else case.dtype)[..., : case.kv_len]}

    def scores(self, case: Case, scores: Tensor, block: Block) -> Tensor:
        return scores.add_(block.inputs["bias"][0, block.heads, block.rows, block.keys].unflatten(0, scores.shape[:2]))


VARIANT = Bias()
