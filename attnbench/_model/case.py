"""One attention problem, and the id that spells it."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeVar

from attnbench._errors import InputError, suggestion
from attnbench._variants import VARIANTS
from attnbench._variants._base import Shape, Variant

DTYPES = ("fp16", "bf16", "fp32", "fp8")
MODES = ("fwd", "bwd", "fwd_bwd")
ALIGNMENTS = ("bottom_right", "top_left")
_FEATURE_OF = {name: variant.feature or name for name, variant in VARIANTS.items()}
# What a case may ask for beyond dense attention with equal lengths. See Case.features.
FEATURES = ("gqa", "cross", "bottom_right", "top_left", "varlen", *_FEATURE_OF.values())

# Far beyond any device's memory: a larger tensor is a typing mistake.
MAX_ELEMENTS = 2**38
MAX_HEAD_DIM = 4096
# The matrix products of a pass that are as wide as K, and those as wide as V.
_PRODUCTS = {"fwd": (1, 1), "bwd": (3, 2), "fwd_bwd": (4, 3)}
# How often a pass reads or writes a tensor of each input's size. The backward pass reads the inputs, the output and
# its gradient, and writes the inputs' gradients.
_TRANSFERS = {"fwd": 1, "bwd": 2, "fwd_bwd": 3}
_ELEMENT_BYTES = {"fp16": 2, "bf16": 2, "fp32": 4, "fp8": 1}
# In the id of a paged case, so many equal lengths in a row are written as COUNTxLENGTH.
_SHORTEST_RUN = 8
MAX_RUN = 1 << 16

# These came before the others. Their order stands in stored ids, and as arguments of Case.
_FIRST_OPTIONS = ("window", "bias", "dropout", "scale", "strided")
_SERVING_OPTIONS = ("page", "kv_dtype", "softcap", "sinks", "alibi", "chunk", "head_dim_v", "mla")
# The type of each option that an id may hold after the alignment, in that order.
_OPTIONS: dict[str, type] = dict.fromkeys((*_FIRST_OPTIONS, *_SERVING_OPTIONS), float) | {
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
    kv_lens: tuple[int, ...] = ()  # a paged case may have these alone, and q is then not packed
    _: KW_ONLY
    page: int = 0
    kv_dtype: str = ""
    softcap: float = 0.0
    sinks: bool = False
    alibi: bool = False
    chunk: int = 0
    head_dim_v: int = 0  # 0 stands for head_dim
    mla: bool = False

    def __post_init__(self) -> None:
        # One problem has one spelling, so that cells of different runs match by id.
        fill = functools.partial(object.__setattr__, self)
        for name, kind in {**dict.fromkeys(_SIZES, int), "causal": bool, **_OPTIONS}.items():
            fill(name, _CONVERTERS[kind](name, getattr(self, name)))
        fill("q_lens", tuple(_whole("q_lens", each) for each in self.q_lens))
        fill("kv_lens", tuple(_whole("kv_lens", each) for each in self.kv_lens) or self.q_lens)
        fill("kv_len", self.kv_len or max(self.kv_lens, default=self.seq_len))
        fill("kv_heads", self.kv_heads or self.heads)
        fill("head_dim_v", 0 if self.head_dim_v == self.head_dim else self.head_dim_v)
        if not self.q_lens and self.page and self.kv_lens.count(self.kv_len) == len(self.kv_lens) == self.batch:
            fill("kv_lens", ())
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
        if not 0 <= self.head_dim_v <= MAX_HEAD_DIM:
            return f"head_dim_v is {self.head_dim_v}, and must be from 1 to {MAX_HEAD_DIM}, or 0 for head_dim."
        rows = max(self.heads * self.seq_len, self.kv_heads * self.kv_len)
        if self.batch * rows * max(self.head_dim, self.v_dim) > MAX_ELEMENTS:
            return f"one input would hold more than {MAX_ELEMENTS:,} elements. Choose a smaller shape."
        if self.kv_lens and not self.q_lens and not self.page:
            return "kv_lens needs q_lens or page beside it. For one key length, write kv_len, or in an id kv."
        for lens, longest in ((self.q_lens, self.seq_len), (self.kv_lens, self.kv_len)):
            if lens and (len(lens) != self.batch or min(lens) < 0 or max(lens) != longest):
                return f"give {self.batch} lengths from 0 to {longest}, with {longest} among them, not {list(lens)}."
        return ""

    def _option_problem(self) -> str:
        for name, known in (("dtype", DTYPES), ("mode", MODES), ("align", ALIGNMENTS)):
            if getattr(self, name) not in known:
                return f"unknown {name} {getattr(self, name)!r}. {suggestion(getattr(self, name), known)}"
        if not 0 <= self.scale < math.inf:
            return f"scale is {self.scale}, and must be positive."
        if self.forward_only and self.backward:
            return f"{self.forward_only} has no backward pass. Use the mode fwd."
        return next(filter(None, (variant.problem(self) for variant in self.variants.values())), "")

    @functools.cached_property
    def variants(self) -> dict[str, Variant]:
        """Those that it uses, by name."""
        return {name: variant for name, variant in VARIANTS.items() if getattr(self, name) != variant.unused}

    @property
    def forward_only(self) -> str:
        """What in it has no backward pass, or an empty string."""
        names = (name for name, variant in self.variants.items() if not variant.has_backward)
        return "fp8" if self.dtype == "fp8" else next(names, "")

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

    @functools.cached_property
    def lengths(self) -> tuple[tuple[int, int], ...]:
        """Each sequence's queries and keys."""
        q_lens, kv_lens = self.q_lens or (self.seq_len,) * self.batch, self.kv_lens or (self.kv_len,) * self.batch
        return tuple(zip(q_lens, kv_lens, strict=True))

    @property
    def v_dim(self) -> int:
        """The width of V and of the output."""
        return self.head_dim_v or self.head_dim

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
        return self._lengths_differ and (self.masked or any(each.needs_alignment for each in self.variants.values()))

    @property
    def features(self) -> frozenset[str]:
        """What it asks for beyond dense attention with equal lengths."""
        asked = {
            "gqa": self.kv_heads != self.heads,
            "cross": self._lengths_differ,
            self.align: self._needs_alignment,
            "varlen": self.varlen,
        }
        return frozenset(
            [*(name for name, wanted in asked.items() if wanted), *map(_FEATURE_OF.__getitem__, self.variants)]
        )

    @property
    def needed_claims(self) -> frozenset[str]:
        """What a backend must claim to be given this case."""
        return self.features.difference(*(variant.implies for variant in self.variants.values()))

    def shape_of(self, name: str) -> Shape:
        """Of q, k, v, out or dout, as a backend gets it."""
        queries = (self.heads, sum(self.q_lens) or self.seq_len)
        keys = (self.kv_heads, sum(self.kv_lens) or self.kv_len)
        shape = (1 if self.varlen else self.batch, *(keys if name in ("k", "v") else queries), self.head_dim)
        for variant in self.variants.values():
            shape = variant.shape(self, name, shape)
        return shape

    def dtype_of(self, name: str) -> str:
        return functools.reduce(lambda dtype, variant: variant.dtype(name, dtype), self.variants.values(), self.dtype)

    def factor_of(self, name: str) -> float:
        """What is stored of an input must be multiplied by this."""
        return math.prod(variant.factor(self, name) for variant in self.variants.values())

    def owner_of(self, name: str) -> str:
        """The input whose memory this one lies in."""
        return functools.reduce(lambda owner, variant: variant.owner(owner), self.variants.values(), name)

    def shift(self, q_len: int, kv_len: int) -> int:
        return kv_len - q_len if self.align == "bottom_right" else 0

    def key_range(self, row: int, q_len: int, kv_len: int) -> range:
        """From the first key that one query sees to the last."""
        diagonal, (low, high) = row + self.shift(q_len, kv_len), self._band
        keys = range(int(max(diagonal + low, 0)), int(max(min(diagonal + high + 1, kv_len), 0)))
        for variant in self.variants.values():
            keys = variant.key_range(self, keys, diagonal)
        return keys

    def pairs_in_band(self, q_len: int, kv_len: int, shift: int) -> int:
        def left_of(offset: float) -> int:
            """The pairs with j < i + offset."""
            bounded = int(max(min(offset, kv_len), -q_len))
            return _ramp(bounded + q_len, kv_len) - _ramp(bounded, kv_len)

        low, high = self._band
        return left_of(shift + high + 1) - left_of(shift + low)

    def _summed(self, of_sequence: Callable[[int, int], int]) -> int:
        if not self.kv_lens:
            return self.batch * of_sequence(self.seq_len, self.kv_len)
        return sum(itertools.starmap(of_sequence, self.lengths))

    @property
    def visible_pairs(self) -> int:
        """The queries and keys that the mask leaves together, in one head of all sequences."""

        def in_sequence(q_len: int, kv_len: int) -> int:
            pairs = self.pairs_in_band(q_len, kv_len, self.shift(q_len, kv_len))
            for variant in self.variants.values():
                pairs = variant.visible_pairs(self, pairs, q_len, kv_len)
            return pairs

        return self._summed(in_sequence)

    @property
    def flops(self) -> float:
        """Counted from the mask, so skipping masked blocks earns nothing."""
        over_keys, over_values = _PRODUCTS[self.mode]
        return 2.0 * self.visible_pairs * self.heads * (over_keys * self.head_dim + over_values * self.v_dim)

    @property
    def bytes_moved(self) -> int:
        """The least that a call reads and writes: each tensor once, less the keys that no query sees."""

        def keys_seen(q_len: int, kv_len: int) -> int:
            first, last = (self.key_range(row, q_len, kv_len) for row in (0, q_len - 1))
            return len(range(first.start, last.stop)) if q_len else 0

        queries, keys = self.heads * self._summed(lambda q_len, _: q_len), self.kv_heads * self._summed(keys_seen)
        elements = {"q": queries * self.head_dim, "k": keys * self.head_dim, "v": keys * self.v_dim}
        inputs = sum(
            count * _ELEMENT_BYTES[self.dtype_of(name)]
            for name, count in elements.items()
            if self.owner_of(name) == name
        )
        wide = max(_ELEMENT_BYTES[self.dtype], 2)  # with fp8 inputs, the output and the bias have 16 bits
        bias = self.bias * self.heads * self.visible_pairs // self.batch * wide * len(self.mode.split("_"))
        return (inputs + queries * self.v_dim * wide) * _TRANSFERS[self.mode] + bias

    @functools.cached_property
    def id(self) -> str:
        """For example `2x16x4096x64-fp16-fwd-causal`. It needs no quoting in a shell, and `parse_case` reads it."""
        options = {
            "causal": self.causal,
            f"kv={self.kv_len}": self.kv_len != self.seq_len,
            f"kv_heads={self.kv_heads}": self.kv_heads != self.heads,
            "top_left": self.align == "top_left",
            **{_word(name, value): True for name in _OPTIONS if (value := getattr(self, name))},
            f"q_lens={self._spelt(self.q_lens)}": self.varlen,
            f"kv_lens={self._spelt(self.kv_lens)}": self.kv_lens != self.q_lens,
        }
        shape = f"{self.batch}x{self.heads}x{self.seq_len}x{self.head_dim}"
        return "-".join([shape, self.dtype, self.mode, *(word for word, used in options.items() if used)])

    def _spelt(self, lengths: tuple[int, ...]) -> str:
        """Ids without pages were stored before runs could be written, and so keep every length."""
        words = []
        for length, group in itertools.groupby(lengths):
            count = len(list(group))
            words += (
                [f"{count}x{length}"]
                if self.page and count >= _SHORTEST_RUN and self.batch <= MAX_RUN
                else [str(length)] * count
            )
        return "+".join(words)

    def __str__(self) -> str:
        return self.id


def _word(name: str, value: object) -> str:
    word = name if value is True else f"{name}={value}"
    return word if name in _FIRST_OPTIONS else word.removesuffix(".0")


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


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise InputError(f"Impossible case: {name} is {value!r}, and must be a word.")
    return str(value)


_CONVERTERS: dict[type, Callable[[str, Any], object]] = {float: _real, int: _whole, bool: _switch, str: _text}


def _ramp(stop: int, ceiling: int) -> int:
    """The sum of min(n, ceiling) over 0 <= n < stop."""
    rising = max(min(stop, ceiling), 0)
    return rising * (rising - 1) // 2 + max(stop - ceiling, 0) * ceiling


def read_lengths(words: Iterable[str], number: Callable[[str], int] = int) -> tuple[int, ...]:
    """A word is a length, or COUNTxLENGTH for several."""
    lengths: list[int] = []
    for word in words:
        count, times, length = word.rpartition("x")
        repeats = number(count) if times else 1
        if times and not 0 < repeats <= MAX_RUN - len(lengths):
            raise ValueError(f"Lengths that are written as COUNTxLENGTH must come to between 1 and {MAX_RUN:,}.")
        lengths += [number(length)] * repeats
    return tuple(lengths)


def _lengths(text: str) -> tuple[int, ...]:
    return read_lengths(text.split("+"))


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
