"""Inputs that are the first part of wider rows, as in a fused QKV projection."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from attnbench._variants._base import Variant

if TYPE_CHECKING:
    from torch import Tensor

    from attnbench._model.case import Case

# Each has its own strides, as when Q and K have been through a rotary embedding and V has not. Kernels may assume
# 16-byte alignment.
_PADDINGS = {"q": 16, "k": 32, "v": 48, "dout": 64}


class Strided(Variant):
    def row_padding(self, name: str) -> int:
        return _PADDINGS[name]

    def keywords(self, name: str, case: Case, inputs: Mapping[str, Tensor]) -> dict[str, Any]:
        return {}


VARIANT = Strided()
