"""The cases that the default suite adds for a user's kernel: what it declares, and the sizes that kernels forget."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from attnbench._errors import InputError
from attnbench._model.case import Case
from attnbench._suites.suites import SUITES, sweep
from attnbench._variants import VARIANTS

# Their lengths are whole blocks, so that a kernel has no other reason to refuse them.
_ODD_HEAD_DIM = Case(1, 2, 256, 96, causal=True)
_WIDE_GROUP = Case(1, 64, 128, 64, kv_heads=2)
_SHORT_WINDOW = Case(1, 2, 256, 64, causal=True, window=24)
_DECODE = Case(2, 2, 1, 64, kv_len=333)
# Causal changes nothing for one query, but serving kernels insist on it.
_PAGED = Case(2, 2, 1, 64, causal=True, kv_lens=(333, 129), page=16)
_FORGOTTEN = (
    _ODD_HEAD_DIM,
    _WIDE_GROUP,
    _SHORT_WINDOW,
    _DECODE,
    replace(_PAGED, head_dim=96),
    replace(_PAGED, heads=64, kv_heads=2),
    replace(_PAGED, window=24),
    *sweep([replace(_PAGED, head_dim=128, dtype="bf16")], page=(1, 128)),
)

_PAGED_DECODE = replace(_PAGED, heads=4, kv_heads=4)
_MIXED = Case(4, 4, 130, 64, causal=True, page=16, q_lens=(130, 1, 4, 67), kv_lens=(130, 333, 90, 200))
# Each is another path through a kernel, and often its only one.
_LAYOUTS = (
    Case(2, 4, 200, 64, causal=True),
    Case(3, 4, 200, 64, causal=True, q_lens=(67, 0, 200)),
    _PAGED_DECODE,
    _MIXED,
    replace(_PAGED, heads=16, kv_heads=1, head_dim=576, head_dim_v=512, mla=True, page=64, scale=0.072),
)
# Dropout has checks of its own, no model has chunks beside a window, and the others make a layout.
_NOT_COMBINED = ("dropout", "chunk", "page", "mla")
# No model has both. Kernels leave out the part of ALiBi that is constant in a row, which only a sink would notice.
_APART = ("sinks", "alibi")


def for_kernel(declared: Collection[str]) -> list[Case]:
    possible = [case for case in SUITES["correctness"](False) if case.mode == "fwd" and _claims(case) <= set(declared)]
    # Many paged kernels are for decode alone, and nothing in their file says so.
    possible = [case for case in possible if not case.page or case.varlen or case.seq_len == 1]
    chosen = [case for case in _FORGOTTEN if _claims(case) <= set(declared)]
    # Each feature with as few others as can be, and then with as many.
    for feature in sorted(declared):
        having = [case for case in possible if feature in _claims(case)]
        chosen += sorted(having, key=lambda case: (len(_claims(case)), case.flops))[:1]
    if "paged" in declared:
        alone = (_with(_PAGED_DECODE, name, declared) for name in VARIANTS)
        chosen += [_MIXED, *(case for case in alone if case != _PAGED_DECODE)]
        chosen += [replace(_PAGED_DECODE, seq_len=4)] if "bottom_right" in declared else []
    # A `cu_seqlens_q` parameter claims a packed q on pages, and only the worker can see that.
    layouts = (each for each in _LAYOUTS if _claims(each) <= {*declared, *(["varlen"] if each.page else [])})
    groups = [set(declared) - {each} for each in _APART] if set(_APART) <= set(declared) else [declared]
    combined = [max(possible, key=lambda case: len(_claims(case)))]
    combined += [_with_all(each, group) for each in layouts for group in groups]
    chosen += filter(_claims, combined)
    return [
        each
        for case in chosen
        for each in sweep([case], mode=("fwd",) if case.forward_only or case.seq_len == 1 else ("fwd", "bwd"))
    ]


def _claims(case: Case) -> frozenset[str]:
    return case.needed_claims | ({case.dtype} & {"fp8"})


def _with_all(layout: Case, declared: Collection[str]) -> Case:
    """Shows steps in the wrong order, and a head's value that is read by its KV head."""
    case = replace(layout, kv_heads=2) if "gqa" in declared and not layout.mla else layout
    for name, variant in VARIANTS.items():
        if name not in _NOT_COMBINED and (variant.has_backward or layout.forward_only):
            case = _with(case, name, declared)
    return case


def _with(case: Case, name: str, declared: Collection[str]) -> Case:
    """The case itself, if it has that variant, cannot have it, or the kernel does not declare it."""
    variant = VARIANTS[name]
    if name in case.variants or (variant.feature or name) not in declared:
        return case
    fields: dict[str, Any] = {name: variant.test_value, **variant.test_fields}
    try:
        return replace(case, **fields)
    except InputError:
        return case
