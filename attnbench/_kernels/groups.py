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
    KParts: tensor, VParts: tensor, DK: tensor, DV: tensor, splits: tensor, size: tensor, ELEMENTS: constexpr
) -> None:
    """`size` counts the elements of one head."""
    blocks = (size + ELEMENTS - 1) // ELEMENTS
    head = (tl.program_id(0) // blocks).to(tl.int64)
    offsets = (tl.program_id(0) % blocks).to(tl.int64) * ELEMENTS + tl.arange(0, ELEMENTS)
    dk = tl.full([ELEMENTS], 0.0, tl.float32)
    dv = tl.full([ELEMENTS], 0.0, tl.float32)
    for split in range(splits):
        part = (head * splits + split) * size + offsets
        dk += tl.load(KParts + part, mask=offsets < size, other=0.0).to(tl.float32)
        dv += tl.load(VParts + part, mask=offsets < size, other=0.0).to(tl.float32)
    tl.store(DK + head * size + offsets, dk.to(DK.dtype.element_ty), mask=offsets < size)
    tl.store(DV + head * size + offsets, dv.to(DV.dtype.element_ty), mask=offsets < size)


def splits(problem: Problem) -> int:
    case = problem.case
    keys = case.kv_heads * (sum(case.kv_lens) or case.batch * case.kv_len)
    return min(-(-KEYS_PER_PROCESSOR * problem.processors // keys), case.heads // case.kv_heads)


def new_parts(problem: Problem, k: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """For dK and dV, with a head for each part."""
    shape = k.shape[0], k.shape[1] * splits(problem), *k.shape[2:]
    return k.new_empty(shape), k.new_empty(shape)


def add_parts(problem: Problem, k_parts: torch.Tensor, v_parts: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    batch, parts, rows, width = k_parts.shape
    if parts == problem.kv_heads:
        return k_parts, v_parts
    dk, dv = (k_parts.new_empty(batch, problem.kv_heads, rows, width) for _ in range(2))
    grid = (batch * problem.kv_heads * triton.cdiv(rows * width, _ELEMENTS),)
    attention_add_parts[grid](k_parts, v_parts, dk, dv, parts // problem.kv_heads, rows * width, ELEMENTS=_ELEMENTS)
    return dk, dv
