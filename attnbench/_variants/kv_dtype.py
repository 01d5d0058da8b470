"""An FP8 cache: K and V are stored as e4m3, each with a scale to multiply it by. Q keeps the case's type."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from attnbench._variants._base import Mistake, Variant

if TYPE_CHECKING:
    from torch import Tensor

    from attnbench._model.case import Case

# Unequal, and no powers of two, so that a scale that is dropped, swapped or rounded shows. The checks' largest key,
# 64, must fit e4m3 once it is divided by the first.
_SCALES = {"k": 0.3, "v": 0.7}


class KvDtype(Variant):
    unused = ""
    words: Mapping[str, str] = {"fp8": "float8 e4m3 fp8_e4m3 float8_e4m3fn", "": "auto"}
    other_names = ("kv_cache_dtype",)
    feature = "fp8_kv"
    has_backward = False
    test_value = "fp8"

    def problem(self, case: Case) -> str:
        if case.kv_dtype != "fp8":
            return f"kv_dtype is {case.kv_dtype[:40]!r}. Write fp8, or leave it out for the type of q."
        return "kv_dtype takes no dropout." if case.dropout else ""

    def dtype(self, name: str, dtype: str) -> str:
        return "fp8" if name in _SCALES else dtype

    def factor(self, case: Case, name: str) -> float:
        return _SCALES.get(case.owner_of(name), 1.0)

    def mistakes(self, case: Case, inputs: Mapping[str, Tensor]) -> Iterator[Mistake]:
        k_scale, v_scale = self.factor(case, "k"), self.factor(case, "v")
        yield Mistake("no k_scale", factors={"k": 1 / k_scale})
        yield Mistake("no v_scale", factors={"v": 1 / v_scale})
        yield Mistake("neither k_scale nor v_scale", factors={"k": 1 / k_scale, "v": 1 / v_scale})
        yield Mistake("k_scale and v_scale swapped", factors={"k": v_scale / k_scale, "v": k_scale / v_scale})

    def keywords(self, name: str, case: Case, inputs: Mapping[str, Tensor]) -> dict[str, Any]:
        return {"k_scale": self.factor(case, "k"), "v_scale": self.factor(case, "v")}


VARIANT = KvDtype()
