"""A width of its own for V, and so for the output. DeepSeek's prefill has 128 beside a `head_dim` of 192."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from attnbench._variants._base import Mistake, Shape, Variant

if TYPE_CHECKING:
    from torch import Tensor

    from attnbench._model.case import Case


class HeadDimV(Variant):
    unused = 0
    other_names = ("dv", "v_head_dim", "head_dim_vo")
    test_value = 32

    def shape(self, case: Case, name: str, shape: Shape) -> Shape:
        return shape if name in ("q", "k") else (*shape[:3], case.head_dim_v)

    def mistakes(self, case: Case, inputs: Mapping[str, Tensor]) -> Iterator[Mistake]:
        yield Mistake("scale 1/sqrt(head_dim_v)", {"scale": case.head_dim_v**-0.5})

    def keywords(self, name: str, case: Case, inputs: Mapping[str, Tensor]) -> dict[str, Any]:
        return {}


VARIANT = HeadDimV()
