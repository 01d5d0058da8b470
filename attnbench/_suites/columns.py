"""The names that a suite file may give to the fields of a case."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from attnbench._errors import InputError, suggestion
from attnbench._model.case import Case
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
    implied = ("batch", "seq_len") if "q_lens" in fields else ()
    return [field for field in REQUIRED if field not in fields and field not in implied]


def case_of(values: Mapping[str, Any]) -> Case:
    if absent := missing(values):
        raise InputError(f"there is no value for {', '.join(absent)}. Every case needs {', '.join(REQUIRED)}.")
    if "kv_lens" in values and "q_lens" not in values:
        raise InputError("kv_lens needs q_lens beside it. For one key length, write kv_len.")
    implied = {"batch": len(values["q_lens"]), "seq_len": max(values["q_lens"])} if "q_lens" in values else {}
    return Case(**{**implied, **values})


@contextlib.contextmanager
def placed(place: str) -> Iterator[None]:
    """Starts the message of an error inside with its place in the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}{error}") from None
