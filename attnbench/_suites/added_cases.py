"""The cases that the default suite adds for a user's kernel: what it declares, and the sizes that kernels forget."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from attnbench._model.case import Case
from attnbench._suites.suites import SUITES, sweep

# Their lengths are whole blocks, so that a kernel has no other reason to refuse them.
_ODD_HEAD_DIM = Case(1, 2, 256, 96, causal=True)
_WIDE_GROUP = Case(1, 64, 128, 64, kv_heads=2)
_SHORT_WINDOW = Case(1, 2, 256, 64, causal=True, window=24)
_DECODE = Case(2, 2, 1, 64, kv_len=333)
_PAGED = Case(2, 2, 1, 64, kv_lens=(333, 129), page=16)
_FORGOTTEN = (
    _ODD_HEAD_DIM,
    _WIDE_GROUP,
    _SHORT_WINDOW,
    _DECODE,
    replace(_PAGED, head_dim=96),
    replace(_PAGED, heads=64, kv_heads=2),
    replace(_PAGED, causal=True, window=24),
)


def for_kernel(declared: Collection[str]) -> list[Case]:
    def claims(case: Case) -> frozenset[str]:
        return case.needed_claims | ({case.dtype} & {"fp8"})

    possible = [case for case in SUITES["correctness"](False) if case.mode == "fwd" and claims(case) <= set(declared)]
    chosen = [case for case in _FORGOTTEN if claims(case) <= set(declared)]
    # Each feature with as few others as can be, and then as many as can be together.
    for feature in sorted(declared):
        having = [case for case in possible if feature in claims(case)]
        chosen += sorted(having, key=lambda case: (len(claims(case)), case.flops))[:1]
    chosen += [case for case in [max(possible, key=lambda case: len(claims(case)))] if claims(case)]
    return [
        each
        for case in chosen
        for each in sweep([case], mode=("fwd",) if case.forward_only or case.seq_len == 1 else ("fwd", "bwd"))
    ]
