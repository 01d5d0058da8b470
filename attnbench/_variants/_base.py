"""What a variant is. Every method has a default that changes nothing, and is called only for cases that use it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from torch import Tensor

    from attnbench._model.case import Case

Shape = tuple[int, int, int, int]  # batch, heads, rows, width


class Maker(Protocol):
    """Makes tensors on the case's device. A dtype is spelt as in a case, or is int32."""

    def empty(self, shape: Sequence[int], dtype: str) -> Tensor: ...

    def normal(self, shape: Sequence[int]) -> Tensor:
        """In fp32, and the same in every process."""

    def constant(self, values: Sequence[Any], dtype: str) -> Tensor: ...


class Place(NamedTuple):
    """Where some scores lie, as integer tensors that broadcast against them."""

    head: Tensor
    row: Tensor
    diagonal: Tensor  # the query's position among the keys
    key: Tensor


@dataclass(frozen=True)
class Mistake:
    """Something that kernels compute in place of a case. A wrong result is held against each."""

    words: str  # they follow "it matches"
    fields: Mapping[str, Any] = field(default_factory=dict)  # of the case that is computed instead
    inputs: Mapping[str, Tensor] = field(default_factory=dict)  # in place of the variants' own
    factors: Mapping[str, float] = field(default_factory=dict)  # k or v is multiplied by it
    shift: int = 0  # of the diagonal
    dropped_keys: int = 0  # at the end
    masked_score: float = -math.inf
    interleaved_heads: bool = False  # query head h reads KV head h % kv_heads


class Variant:
    # The file's name is its field in a case, and its word in an id.
    unused: bool | int | float | str = False  # the field's default, whose type is the field's
    words: Mapping[str, str] = {}  # if that is text: each value, and its other spellings in suite files
    other_names: Sequence[str] = ()  # in suite files
    feature = ""  # what a backend claims, if that is not the file's name
    implies: Sequence[str] = ()  # features that need no claim of their own beside it
    has_backward = True
    needs_alignment = False  # it depends on the diagonal, though it masks nothing
    test_value: bool | int | float | str = True  # what the suite `correctness` sets it to
    test_length = 200
    test_fields: Mapping[str, Any] = {}  # others that it needs there
    # A length shrinks with the sequences in a case for the interpreter, so that it still has an effect.
    is_length = False

    def problem(self, case: Case) -> str:
        """Why the case is impossible, or an empty string."""
        return ""

    # The mask.

    def band(self, case: Case) -> tuple[float, float]:
        """A query sees only the keys from this far after its diagonal to that far."""
        return -math.inf, math.inf

    def mask(self, case: Case, seen: Tensor, diagonal: Tensor, key: Tensor) -> Tensor:
        """Narrows which keys the queries see, where a band cannot say that. The arguments broadcast."""
        return seen

    def key_range(self, case: Case, keys: range, diagonal: int) -> range:
        """Narrows one query's band to what `mask` leaves of it. Neither end may fall as the diagonal rises."""
        return keys

    def visible_pairs(self, case: Case, in_band: int, q_len: int, kv_len: int) -> int:
        """How many of a sequence's queries and keys in the band `mask` leaves together. FLOPs are counted from it."""
        return in_band

    # The memory of q, k, v and dout, by those names.

    def shape(self, case: Case, name: str, shape: Shape) -> Shape:
        return shape

    def dtype(self, name: str, dtype: str) -> str:
        return dtype

    def factor(self, case: Case, name: str) -> float:
        """What is stored must be multiplied by this."""
        return 1.0

    def row_padding(self, name: str) -> int:
        """The unused elements after each row."""
        return 0

    def heads_inside_rows(self, name: str) -> bool:
        """Whether the memory is (rows, heads), whatever layout the backend asks for."""
        return False

    def owner(self, name: str) -> str:
        """The tensor whose first columns this one is."""
        return name

    def poison(self, case: Case, name: str, values: Tensor) -> None:
        """Puts NaN where a kernel must not read."""

    def gather(self, case: Case, stored: Tensor, sequence: int) -> Tensor | None:
        """One sequence's K or V as (heads, keys, width), if that is no slice of what is stored."""
        return None

    def inputs(self, case: Case, make: Maker) -> dict[str, Tensor]:
        """Its own tensors. A kernel must not overwrite them."""
        return {}

    # The formula. The order is: scale, `scores`, `bias`, mask, softmax with `sink`.

    def scores(self, case: Case, scores: Tensor) -> Tensor:
        """Changes the scaled scores, and not in place."""
        return scores

    def score_gradients(self, case: Case, gradients: Tensor, given: Callable[[], Tensor]) -> Tensor:
        """The chain rule through `scores`. `given` computes again what that method was given."""
        return gradients

    def bias(self, place: Place, inputs: Mapping[str, Tensor]) -> Tensor | None:
        """What is added to the scores. It takes no gradient."""
        return None

    def sink(self, inputs: Mapping[str, Tensor]) -> Tensor | None:
        """For each head, a logit that joins the softmax and has no value."""
        return None

    def mistakes(self, case: Case, inputs: Mapping[str, Tensor]) -> Iterable[Mistake]:
        return ()

    def keywords(self, name: str, case: Case, inputs: Mapping[str, Tensor]) -> dict[str, Any]:
        """What a `--kernel` is passed: by default its tensor of that name, or else the field's value."""
        return {name: inputs.get(name, getattr(case, name))}
