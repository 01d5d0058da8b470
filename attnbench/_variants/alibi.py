"""ALiBi: each head's slope, times the distance of a key from the diagonal, is taken off the score."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from attnbench._variants._base import Maker, Mistake, Place, Variant

if TYPE_CHECKING:
    from torch import Tensor

    from attnbench._model.case import Case


class Alibi(Variant):
    needs_alignment = True

    def inputs(self, case: Case, make: Maker) -> dict[str, Tensor]:
        # The heads beyond a power of two take every other slope of the next, as in BLOOM.
        whole = 1 << case.heads.bit_length() - 1
        steps = [*range(1, whole + 1), *(extra + 0.5 for extra in range(case.heads - whole))]
        return {"alibi_slopes": make.constant([2 ** (-8 * step / whole) for step in steps], "fp32")}

    def bias(self, place: Place, inputs: Mapping[str, Tensor]) -> Tensor:
        return -inputs["alibi_slopes"][place.head] * (place.diagonal - place.key).abs()

    def mistakes(self, case: Case, inputs: Mapping[str, Tensor]) -> Iterator[Mistake]:
        slopes = inputs["alibi_slopes"]
        yield Mistake("no ALiBi", {"alibi": False})
        yield Mistake("the slopes in reverse order", inputs={"alibi_slopes": slopes.flip(0)})
        yield Mistake("slopes of the other sign", inputs={"alibi_slopes": -slopes})
        yield Mistake("ALiBi added before the scale", inputs={"alibi_slopes": slopes * case.softmax_scale})

    def keywords(self, name: str, case: Case, inputs: Mapping[str, Tensor]) -> dict[str, Any]:
        return {"alibi_slopes": inputs["alibi_slopes"]}


VARIANT = Alibi()
