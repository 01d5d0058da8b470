"""The names and values that a suite file may give to a case's fields. A value with two readings is refused."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from fractions import Fraction
from typing import Any

from attnbench._errors import InputError, suggestion
from attnbench._model.case import Case, read_lengths
from attnbench._variants import VARIANTS

REQUIRED = ("batch", "heads", "seq_len", "head_dim")
REMARK = "note"  # for the reader alone
# Left out on purpose: N, which is the batch in torch's docs and the length in the papers.
_OTHER_NAMES = {
    "batch": "b bs bsz z batch_size",
    "heads": "h nh hq n_head n_heads num_heads q_heads heads_q num_q_heads num_attention_heads",
    "seq_len": "s l t sq seq n_ctx q_len seq_len_q seq_length sequence_length length",
    "head_dim": "d dh d_head h_dim head_size head_dimension",
    "dtype": "data_type precision",
    "mode": "pass direction",
    "causal": "is_causal",
    "kv_len": "sk skv seq_len_k seq_len_kv kv_seq_len kv_length",
    "kv_heads": "hk hkv heads_kv n_heads_k n_heads_kv n_kv_heads num_kv_heads num_key_value_heads",
    "align": "alignment",
    **{name: " ".join(variant.other_names) for name, variant in VARIANTS.items()},
    "scale": "softmax_scale sm_scale",
    "q_lens": "",
    "kv_lens": "",
    REMARK: "notes remark remarks name model label comment comments description id index",
}

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20}
_WHOLE = re.compile(r"(?P<number>\d{1,15}([.,]\d{1,15})?) ?(?P<unit>[km]?)", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}([,. '_])\d{3}(\1\d{3}){0,3}", re.ASCII)
_REAL = re.compile(r"(?P<number>(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,3})?) ?(?P<percent>%?)", re.ASCII)
_LOOKALIKES = str.maketrans({"\u202f": " ", "\u2009": " ", "\u2019": "'"})
# Sizes in use are a power of two times one of these.
_USUAL_ODD_FACTORS = (1, 3, 5, 7)

_SWITCHES = {True: "true yes y t on 1 1.0", False: "false no n f off 0 0.0"}
_DTYPES = {
    "fp16": "float16 f16 half",
    "bf16": "bfloat16",
    "fp32": "float32 f32 float",
    "fp8": "float8 e4m3 fp8_e4m3 float8_e4m3fn",
}
_MODES = {"fwd": "forward", "bwd": "backward", "fwd_bwd": "forward_backward"}
_ALIGNMENTS = {"bottom_right": "lower_right", "top_left": "upper_left"}


def plain_word(text: str) -> str:
    """Without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", text).lower()


_FIELDS = {plain_word(name): field for field, others in _OTHER_NAMES.items() for name in (field, *others.split())}


def field_named(name: str) -> str | None:
    return _FIELDS.get(plain_word(name))


def fields_named(names: Iterable[str], kind: str) -> list[str]:
    """An unknown name is refused, since without it other cases would run than the file says."""
    fields: list[str] = []
    spelled: dict[str, str] = {}
    for name in names:
        field = field_named(name)
        if field is None:
            raise InputError(f"unknown {kind} {name[:60]!r}. {suggestion(name[:60], _OTHER_NAMES)}")
        if field in spelled and field != REMARK:
            raise InputError(f"the {kind}s {spelled[field]!r} and {name!r} both mean {field}. Remove or rename one.")
        spelled[field] = name
        fields.append(field)
    return fields


def missing(fields: Collection[str]) -> list[str]:
    implied = ("batch", "seq_len") if "q_lens" in fields else ("batch",) if "kv_lens" in fields else ()
    return [field for field in REQUIRED if field not in fields and field not in implied]


def case_of(values: Mapping[str, Any]) -> Case:
    if absent := missing(values):
        raise InputError(f"there is no value for {', '.join(absent)}. Every case needs {', '.join(REQUIRED)}.")
    implied = {"batch": len(values["kv_lens"])} if "kv_lens" in values else {}
    implied |= {"batch": len(values["q_lens"]), "seq_len": max(values["q_lens"])} if "q_lens" in values else {}
    return Case(**{**implied, **values})


def read_value(field: str, value: object) -> Any:
    """`value` is a CSV cell, or a TOML value."""
    items = value if isinstance(value, list) and field.endswith("_lens") else [value]
    text = "+".join(map(str, items)).translate(_LOOKALIKES).strip().lower()
    try:
        return _VALUE_READERS[field](text)
    except ValueError as error:
        raise InputError(f"{field} is {str(value).strip()[:60]!r}. {error}") from None


def _whole(text: str) -> int:
    if _GROUPED.fullmatch(text):
        return _ungrouped(text)
    if match := _WHOLE.fullmatch(text):
        number = Fraction(match["number"].replace(",", ".")) * _UNITS[match["unit"]]
        if number.denominator == 1:
            return int(number)
    raise ValueError("Write one whole number, such as 4096 or 4k.")


def _ungrouped(text: str) -> int:
    """4,096 is one number, but 128,256 may be two, and 2.000 may be two or two thousand."""
    first, *groups = re.split(r"\D", text)
    number, separator = int(first + "".join(groups)), text[len(first)]
    decimal = separator in ",." and groups == ["000"]
    no_list = any(group[0] == "0" for group in groups) or number // (number & -number) in _USUAL_ODD_FACTORS
    if decimal or not (no_list or separator in "'_"):
        raise ValueError(f"That can be read in two ways. Write one number with no separator, such as {number}.")
    return number


def _size(text: str) -> int:
    """A Case reads 0 as "the default", which a file that says 0 does not mean."""
    if not (number := _whole(text)):
        raise ValueError("It must be at least 1.")
    return number


def _real(text: str) -> float:
    if not (match := _REAL.fullmatch(text)):
        raise ValueError("Write a number that is not negative, such as 0.125.")
    number = float(match["number"].replace(",", "."))
    return float(f"{number / 100:.15g}") if match["percent"] else number


def _scale(text: str) -> float:
    if not (number := _real(text)):
        raise ValueError("It must be above 0. Leave it out for 1 / sqrt(head_dim).")
    return number


def _switch(text: str) -> bool:
    for meaning, words in _SWITCHES.items():
        if text in words.split():
            return meaning
    raise ValueError("Write true or false.")


def _lengths(text: str) -> tuple[int, ...]:
    words = re.split(r"\s*[+,;]\s*|\s+", text.strip("[]() "))
    if any(re.match(r"0\d", word) for word in words):  # the tail of a number such as 1,024
        raise ValueError("Write the lengths with no separator inside them, such as 1024+67.")
    return read_lengths(words, _whole)


def _one_of(names: Mapping[str, str]) -> Callable[[str], str]:
    meanings = {plain_word(word): name for name, others in names.items() for word in (name, *others.split())}

    def word(text: str) -> str:
        # With a comma or a slash, "fwd,bwd" may be two cases, or one that does both.
        meaning = None if re.search(r"[,;/|]", text) else meanings.get(plain_word(text.removeprefix("torch.")))
        if meaning is None:
            raise ValueError(suggestion(text[:60], names))
        return meaning

    return word


_VALUE_READERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("batch", "heads", "seq_len", "head_dim", "kv_len", "kv_heads"), _size),
    "causal": _switch,
    **dict.fromkeys(("q_lens", "kv_lens"), _lengths),
    "dtype": _one_of(_DTYPES),
    "mode": _one_of(_MODES),
    "align": _one_of(_ALIGNMENTS),
    **{
        name: {bool: _switch, int: _whole, float: _real, str: _one_of(each.words)}[type(each.unused)]
        for name, each in VARIANTS.items()
    },
    "scale": _scale,
}
