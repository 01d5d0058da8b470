"""Absorbed multi-head latent attention, as DeepSeek decodes: V is a view of the first `head_dim_v` columns of K."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from attnbench._variants._base import Variant

if TYPE_CHECKING:
    from torch import Tensor

    from attnbench._model.case import Case


class Mla(Variant):
    implies = ("head_dim_v", "gqa")
    has_backward = False
    test_fields: Mapping[str, Any] = {"head_dim": 96, "head_dim_v": 64, "kv_heads": 1}

    def problem(self, case: Case) -> str:
        if case.v_dim >= case.head_dim:
            return "mla needs a head_dim_v below head_dim, such as 512 beside 576: V is the first columns of K."
        return "mla takes no dropout." if case.dropout else ""

    def owner(self, name: str) -> str:
        return "k" if name == "v" else name

    def keywords(self, name: str, case: Case, inputs: Mapping[str, Tensor]) -> dict[str, Any]:
        return {}


VARIANT = Mla()
