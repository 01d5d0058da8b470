"""One attention problem, and the id that spells it."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from attnbench._errors import InputError, suggestion
from attnbench._variants import VARIANTS
from attnbench._variants._base import Variant

DTYPES = ("fp16", "bf16", "fp32", "fp8")
MODES = ("fwd", "bwd", "fwd_bwd")
ALIGNMENTS = ("bottom_right", "top_left")
# What a case may ask for beyond dense attention with equal lengths. See Case.features.
FEATURES = ("gqa", "cross", "bottom_right", "top_left", "varlen", *VARIANTS)

# Far beyond any device's memory: a larger tensor is a typing mistake.
MAX_ELEMENTS = 2**38
MAX_HEAD_DIM = 4096
# The backward pass does five matrix products to the forward's two.
_FLOPS_IN_FORWARDS = {"fwd": 1.0, "bwd": 2.5, "fwd_bwd": 3.5}


# These came before the others. Their order stands in stored ids, and as arguments of Case.
_FIRST_OPTIONS = ("window", "bias", "dropout", "scale", "strided")
# The type of each option that an id may hold after the alignment, in that order.
_OPTIONS: dict[str, type] = dict.fromkeys(_FIRST_OPTIONS, float) | {
    name: type(variant.unused) for name, variant in VARIANTS.items()
}
_SIZES = ("batch", "heads", "seq_len", "head_dim", "kv_len", "kv_heads")
_T = TypeVar("_T")


def _with_variants(cls: type[_T]) -> type[_T]:
    """Gives each variant that the class does not declare a field, so that a variant is one file."""
    for name in sorted(VARIANTS.keys() - cls.__annotations__.keys()):
        cls.__annotations__[name] = _OPTIONS[name].__name__
        setattr(cls, name, field(default=VARIANTS[name].unused, kw_only=True))
    return cls


@dataclass(frozen=True)
@_with_variants
class Case:
    """Query i sees key j unless `causal` and j > i + shift, or a variant's mask hides it.

    The shift is 0 at `top_left` alignment, and the key length less the query length at `bottom_right`.
    """

    batch: int
    heads: int
    seq_len: int
    head_dim: int
    dtype: str = "fp16"
    mode: str = "fwd"
    causal: bool = False
    kv_len: int = 0  # 0 becomes seq_len
    kv_heads: int = 0  # 0 becomes heads
    align: str = "bottom_right"
    window: int = 0
    bias: bool = False
    dropout: float = 0.0
    scale: float = 0.0  # 0 stands for 1 / sqrt(head_dim)
    strided: bool = False
    # Packed sequences, one length for each of `batch`. seq_len and kv_len are then the longest.
    q_lens: tuple[int, ...] = ()
    kv_lens: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        # One problem has one spelling, so that cells of different runs match by id.
        fill = functools.partial(object.__setattr__, self)
        for name, kind in {**dict.fromkeys(_SIZES, int), "causal": bool, **_OPTIONS}.items():
            fill(name, _CONVERTERS[kind](name, getattr(self, name)))
        fill("q_lens", tuple(_whole("q_lens", each) for each in self.q_lens))
        fill("kv_lens", tuple(_whole("kv_lens", each) for each in self.kv_lens) or self.q_lens)
        fill("kv_len", self.kv_len or max(self.kv_lens, default=self.seq_len))
        fill("kv_heads", self.kv_heads or self.heads)
        problem = self._size_problem() or self._option_problem()
        if problem:
            raise InputError(f"Impossible case: {problem}")
        if not self._needs_alignment:
            fill("align", "bottom_right")

    def _size_problem(self) -> str:
        for name in _SIZES:
            if getattr(self, name) < 1:
                return f"{name} is {getattr(self, name)}, and must be at least 1."
        if self.heads % self.kv_heads:
            return f"kv_heads ({self.kv_heads}) must divide heads ({self.heads})."
        if self.head_dim > MAX_HEAD_DIM:
            return f"head_dim is {self.head_dim}, and the limit is {MAX_HEAD_DIM}. The order is B,H,S,D."
        if self.batch * self.heads * max(self.seq_len, self.kv_len) * self.head_dim > MAX_ELEMENTS:
            return f"one input would hold more than {MAX_ELEMENTS:,} elements. Choose a smaller shape."
        for lens, longest in ((self.q_lens, self.seq_len), (self.kv_lens, self.kv_len)) if self.kv_lens else ():
            if len(lens) != self.batch or min(lens) < 0 or max(lens) != longest:
                return f"give {self.batch} lengths from 0 to {longest}, with {longest} among them, not {list(lens)}."
        return ""

    def _option_problem(self) -> str:
        for name, known in (("dtype", DTYPES), ("mode", MODES), ("align", ALIGNMENTS)):
            if getattr(self, name) not in known:
                return f"unknown {name} {getattr(self, name)!r}. {suggestion(getattr(self, name), known)}"
        if not 0 <= self.scale < math.inf:
            return f"scale is {self.scale}, and must be positive."
        if self.dtype == "fp8" and self.backward:
            return "fp8 has no backward pass. Use the mode fwd."
        return next(filter(None, (variant.problem(self) for variant in self.variants.values())), "")

    @property
    def variants(self) -> dict[str, Variant]:
        """Those that it uses, by name."""
        return {name: variant for name, variant in VARIANTS.items() if getattr(self, name) != variant.unused}

    @functools.cached_property
    def _band(self) -> tuple[float, float]:
        """A query sees the keys from this far after its diagonal to that far."""
        bands = [(-math.inf, 0 if self.causal else math.inf), *(each.band(self) for each in self.variants.values())]
        return max(low for low, _ in bands), min(high for _, high in bands)

    @property
    def masked(self) -> bool:
        own_mask = any(type(each).mask is not Variant.mask for each in self.variants.values())
        return own_mask or self._band != (-math.inf, math.inf)

    @property
    def varlen(self) -> bool:
        return bool(self.q_lens)

    @property
    def backward(self) -> bool:
        return self.mode != "fwd"

    @property
    def softmax_scale(self) -> float:
        return self.scale or 1 / math.sqrt(self.head_dim)

    @property
    def _lengths_differ(self) -> bool:
        return self.seq_len != self.kv_len or self.q_lens != self.kv_lens

    @property
    def _needs_alignment(self) -> bool:
        return self._lengths_differ and self.masked

    @property
    def features(self) -> frozenset[str]:
        """What a backend must claim to be given this case."""
        asked = {
            "gqa": self.kv_heads != self.heads,
            "cross": self._lengths_differ,
            self.align: self._needs_alignment,
            "varlen": self.varlen,
        }
        return frozenset([*(name for name, wanted in asked.items() if wanted), *self.variants])

    def shift(self, q_len: int, kv_len: int) -> int:
        return kv_len - q_len if self.align == "bottom_right" else 0

    def key_range(self, row: int, q_len: int, kv_len: int) -> range:
        """The keys in one query's band."""
        diagonal, (low, high) = row + self.shift(q_len, kv_len), self._band
        return range(int(max(diagonal + low, 0)), int(max(min(diagonal + high + 1, kv_len), 0)))

    @property
    def flops(self) -> float:
        """Counted from the mask, so skipping masked blocks earns nothing."""
        if self.varlen:
            pairs = sum(map(self._visible_pairs, self.q_lens, self.kv_lens))
        else:
            pairs = self.batch * self._visible_pairs(self.seq_len, self.kv_len)
        return 4 * pairs * self.heads * self.head_dim * _FLOPS_IN_FORWARDS[self.mode]

    def _visible_pairs(self, q_len: int, kv_len: int) -> int:
        def left_of(offset: float) -> int:
            """The pairs with j < i + offset."""
            bounded = int(max(min(offset, kv_len), -q_len))
            return _ramp(bounded + q_len, kv_len) - _ramp(bounded, kv_len)

        shift, (low, high) = self.shift(q_len, kv_len), self._band
        pairs = left_of(shift + high + 1) - left_of(shift + low)
        for variant in self.variants.values():
            pairs = variant.visible_pairs(self, pairs, q_len, kv_len)
        return pairs

    @functools.cached_property
    def id(self) -> str:
        """For example `2x16x4096x64-fp16-fwd-causal`. It needs no quoting in a shell, and `parse_case` reads it."""
        options = {
            "causal": self.causal,
            f"kv={self.kv_len}": self.kv_len != self.seq_len,
            f"kv_heads={self.kv_heads}": self.kv_heads != self.heads,
            "top_left": self.align == "top_left",
            **{
                name if kind is bool else f"{name}={getattr(self, name)!r}": getattr(self, name)
                for name, kind in _OPTIONS.items()
            },
            f"q_lens={'+'.join(map(str, self.q_lens))}": self.varlen,
            f"kv_lens={'+'.join(map(str, self.kv_lens))}": self.kv_lens != self.q_lens,
        }
        shape = f"{self.batch}x{self.heads}x{self.seq_len}x{self.head_dim}"
        return "-".join([shape, self.dtype, self.mode, *(word for word, used in options.items() if used)])

    def __str__(self) -> str:
        return self.id


def _real(name: str, value: Any) -> float:
    """The API's callers compute with NumPy, whose numbers would put their type into the id."""
    if not hasattr(value, "__float__"):
        raise InputError(f"Impossible case: {name} is {value!r}, and must be a number.")
    return float(value)


def _whole(name: str, value: Any) -> int:
    if type(value) is not int and not _real(name, value).is_integer():
        raise InputError(f"Impossible case: {name} is {value}, and must be a whole number.")
    return int(value)


def _switch(name: str, value: Any) -> bool:
    if value not in (False, True):
        raise InputError(f"Impossible case: {name} is {value!r}, and must be True or False.")
    return bool(value)


_CONVERTERS: dict[type, Callable[[str, Any], object]] = {float: _real, int: _whole, bool: _switch}


def _ramp(stop: int, ceiling: int) -> int:
    """The sum of min(n, ceiling) over 0 <= n < stop."""
    rising = max(min(stop, ceiling), 0)
    return rising * (rising - 1) // 2 + max(stop - ceiling, 0) * ceiling


def _lengths(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split("+")))


_SWITCHES = ("causal", *(name for name, kind in _OPTIONS.items() if kind is bool))
# How each other field of an id is read, and an example of its value.
_VALUES: dict[str, tuple[Callable[[str], Any], str]] = {
    "kv": (int, "512"),
    "kv_heads": (int, "2"),
    "scale": (float, "0.2"),
    "q_lens": (_lengths, "130+67"),
    "kv_lens": (_lengths, "300+90"),
    **{name: (_OPTIONS[name], str(each.test_value)) for name, each in VARIANTS.items() if name not in _SWITCHES},
}


def _parse_option(word: str) -> tuple[str, Any]:
    name, equals, value = word.partition("=")
    if name not in (*_SWITCHES, *ALIGNMENTS, *_VALUES):
        raise InputError(f"unknown field {name[:40]!r}. {suggestion(name, [*_SWITCHES, *ALIGNMENTS, *_VALUES])}")
    if name not in _VALUES:
        if equals:
            raise InputError(f"{name} takes no value. Write it alone, or leave it out.")
        return ("align", name) if name in ALIGNMENTS else (name, True)
    read, example = _VALUES[name]
    try:
        return "kv_len" if name == "kv" else name, read(value)
    except ValueError:
        raise InputError(f"cannot read {word[:40]!r}. It looks like {name}={example}.") from None


@functools.lru_cache(maxsize=1 << 16)
def parse_case(text: str) -> Case:
    try:
        # A dash inside a number such as 1e-05 separates nothing.
        shape, dtype, mode, *words = re.split(r"-(?!\d)", text)
        batch, heads, seq_len, head_dim = map(int, shape.split("x"))
        options = dict(map(_parse_option, words))
    except InputError as error:
        raise InputError(f"{text[:200]!r} is not a case id: {error}") from None
    except ValueError:
        raise InputError(f"{text[:200]!r} is not a case id. One looks like 2x16x4096x64-fp16-fwd-causal.") from None
    return Case(batch, heads, seq_len, head_dim, dtype, mode, **options)
