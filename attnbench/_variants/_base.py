"""What a variant is. Every method has a default that changes nothing, and is called only for cases that use it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

    from attnbench._model.case import Case

# Makes a tensor of a shape, and of a dtype as cases name it.
Empty = Callable[[Sequence[int], str], "Tensor"]


@dataclass(frozen=True)
class Block:
    """Where a block of the reference's scores lies. They are shaped (KV heads, query heads for each, rows, keys)."""

    heads: slice
    rows: slice
    keys: slice
    inputs: Mapping[str, Tensor]  # the variants' own, whole


class Variant:
    # The file's name is its field in a case, its word in an id, and the feature that a backend claims.
    unused: bool | int | float = False  # the field's default, whose type is the field's
    other_names: Sequence[str] = ()  # in suite files
    test_value: bool | int | float = True  # what the suite `correctness` sets it to
    test_length = 200
    # A length shrinks with the sequences in a case for the interpreter, so that it still has an effect.
    is_length = False

    def problem(self, case: Case) -> str:
        """Why the case is impossible, or an empty string."""
        return ""

    def band(self, case: Case) -> tuple[float, float]:
        """A query sees only the keys from this far after its diagonal to that far."""
        return -math.inf, math.inf

    def mask(self, case: Case, seen: Tensor, diagonal: Tensor, key: Tensor) -> Tensor:
        """Narrows which keys the queries see, where a band cannot say that. The arguments broadcast."""
        return seen

    def visible_pairs(self, case: Case, in_band: int, q_len: int, kv_len: int) -> int:
        """How many of a sequence's queries and keys in the band `mask` leaves together. FLOPs are counted from it."""
        return in_band

    def inputs(self, case: Case, empty: Empty) -> dict[str, Tensor]:
        """Its own tensors. They are filled with normal values, and a kernel must not overwrite them."""
        return {}

    def row_padding(self, name: str) -> int:
        """The unused elements after each row of q, k, v or dout."""
        return 0

    def scores(self, case: Case, scores: Tensor, block: Block) -> Tensor:
        """Changes the reference's scaled scores, before the mask. It may work in place."""
        return scores

    def score_gradients(self, case: Case, gradients: Tensor, given: Callable[[], Tensor]) -> Tensor:
        """The chain rule through `scores`. `given` computes again what that method was given."""
        return gradients

    def keywords(self, name: str, case: Case, inputs: Mapping[str, Tensor]) -> dict[str, Any]:
        """What a `--kernel` is passed: by default its tensor of that name, or else the field's value."""
        return {name: inputs.get(name, getattr(case, name))}
