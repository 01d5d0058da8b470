"""Splits the query heads of a group among the programs of a backward pass, where tiles of keys alone are too few.

Each part has its own dK and dV. A last kernel adds them in a fixed order, so the result is the same on every run.
"""

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from attnbench._kernels.problem import Problem

# About five tiles. With fewer, the long tiles of a causal mask cannot be dealt evenly.
KEYS_PER_PROCESSOR = 640
_ELEMENTS = 1024


@triton.jit(do_not_specialize=["splits"])
def attention_add_parts(
    KParts: tensor, VParts: tensor, DK: tensor, DV: tensor, splits: tensor, size: tensor, v_size: tensor,
    ELEMENTS: constexpr,
) -> None:  # fmt: skip
    """`size` counts the elements of one head of K, and `v_size` of V, unless they are as many."""
    if v_size is None:
        v_size = size
    blocks = (tl.maximum(size, v_size) + ELEMENTS - 1) // ELEMENTS
    head = (tl.program_id(0) // blocks).to(tl.int64)
    offsets = (tl.program_id(0) % blocks).to(tl.int64) * ELEMENTS + tl.arange(0, ELEMENTS)
    dk = tl.full([ELEMENTS], 0.0, tl.float32)
    dv = tl.full([ELEMENTS], 0.0, tl.float32)
    for split in range(splits):
        part = head * splits + split
        dk += tl.load(KParts + (part * size + offsets), mask=offsets < size, other=0.0).to(tl.float32)
        dv += tl.load(VParts + (part * v_size + offsets), mask=offsets < v_size, other=0.0).to(tl.float32)
    tl.store(DK + head * size + offsets, dk.to(DK.dtype.element_ty), mask=offsets < size)
    tl.store(DV + head * v_size + offsets, dv.to(DV.dtype.element_ty), mask=offsets < v_size)


def splits(problem: Problem) -> int:
    case = problem.case
    keys = case.kv_heads * (sum(case.kv_lens) or case.batch * case.kv_len)
    return min(-(-KEYS_PER_PROCESSOR * problem.processors // keys), case.heads // case.kv_heads)


def new_parts(problem: Problem, k: torch.Tensor, v: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """For dK and dV, with a head for each part."""
    shape = k.shape[0], k.shape[1] * splits(problem), k.shape[2]
    return k.new_empty(*shape, k.shape[3]), k.new_empty(*shape, v.shape[3])


def add_parts(problem: Problem, k_parts: torch.Tensor, v_parts: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    batch, parts = k_parts.shape[:2]
    if parts == problem.kv_heads:
        return k_parts, v_parts
    dk, dv = (x.new_empty(batch, problem.kv_heads, *x.shape[2:]) for x in (k_parts, v_parts))
    size, v_size = dk.shape[2:].numel(), dv.shape[2:].numel()
    attention_add_parts[(batch * problem.kv_heads * triton.cdiv(max(size, v_size), _ELEMENTS),)](
        k_parts, v_parts, dk, dv, parts // problem.kv_heads, size, None if v_size == size else v_size, _ELEMENTS
    )
    return dk, dv
